package control

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheOwnUserAndRootAreAdmitted(t *testing.T) {
	assert.True(t, admitted(1000, 1000))
	assert.True(t, admitted(0, 1000))
	assert.False(t, admitted(1001, 1000))
	assert.False(t, admitted(1000, 0))
}
