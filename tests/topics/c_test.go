package topics

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The scenarios are in core/tests/topic.c.
func TestTheCInterface(t *testing.T) {
	for _, name := range []string{"poller", "budget", "views", "fork", "signals", "threads", "misuse"} {
		t.Run(name, func(t *testing.T) {
			if build := os.Getenv("TENSORDUCT_TEST_C"); name == "fork" && (build == "s390x" || build == "arm64") {
				t.Skip("qemu cannot start a thread in the child of a process that has threads")
			}
			p := newWorld(t).startC("check", name)
			assert.Zero(t, p.Wait(t), p.Output())
		})
	}
}
