package core

import (
	"cmp"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func requirePasses(t *testing.T, p *testkit.Process) {
	require.Zero(t, p.Wait(t), p.Output())
	require.Contains(t, p.Output(), "passed")
}

func TestGoldenBytes(t *testing.T) {
	requirePasses(t, testkit.StartC(t, testkit.Socket(t), "golden", "../../internal/link/testdata/golden.txt"))
}

func TestTheHeapAgainstAModel(t *testing.T) {
	requirePasses(t, testkit.StartC(t, "", "heap", cmp.Or(os.Getenv("TENSORDUCT_TEST_SEED"), "1"), "5000"))
}
