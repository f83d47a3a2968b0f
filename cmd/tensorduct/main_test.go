package main

import (
	"testing"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
