package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

func TestEveryDatatypeBetweenArchitectures(t *testing.T) {
	for name, arch := range map[string]struct{ backend, stub, daemon string }{
		"native":             {},
		"big-endian stub":    {stub: "s390x"},
		"big-endian backend": {backend: "s390x"},
		"big-endian daemon":  {daemon: "s390x"},
		"all big-endian":     {"s390x", "s390x", "s390x"},
	} {
		t.Run(name, func(t *testing.T) {
			socket := testkit.Socket(t)
			start := func(role, goarch string) *testkit.Process {
				p := testkit.Start(t, socket, testkit.Build(t, "tests/e2e/peer", goarch), role)
				if goarch == "s390x" {
					t.Cleanup(func() { require.Contains(t, p.Output(), "this process is big-endian") })
				}
				return p
			}
			start("daemon", arch.daemon)
			start("types-stub", arch.stub)
			backend := start("types-backend", arch.backend)
			require.Zero(t, backend.Wait(t))
			require.Contains(t, backend.Output(), "280 calls were right")
		})
	}
}
