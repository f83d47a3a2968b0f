package ordeal

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	controlpb "github.com/tensorduct/tensorduct/proto"
)

var namesDescriptors = regexp.MustCompile(`(?i)open files|descriptors`)

// starve lets the process open only so many more descriptors.
func (p *process) starve(spare int) (restore func()) {
	var usual unix.Rlimit
	require.NoError(p.w, unix.Prlimit(p.pid, unix.RLIMIT_NOFILE, nil, &usual))
	limit := 0
	for open := p.descriptors(); spare > 0; limit++ {
		if !open[limit] {
			spare--
		}
	}
	// With none to spare, closing one must not help. Poll refuses more descriptors than the limit.
	require.NoError(p.w, unix.Prlimit(p.pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(max(limit, 3)), Max: usual.Max}, nil))
	return func() { require.NoError(p.w, unix.Prlimit(p.pid, unix.RLIMIT_NOFILE, &usual, nil), "%s", p) }
}

func TestRunningOutOfDescriptors(t *testing.T) {
	eachPair(t, func(t *testing.T, backendIn, stubIn language) {
		for _, role := range []string{"backend", "stub", "daemon"} {
			t.Run(role, func(t *testing.T) {
				w := newWorld(t)
				stub, backend := w.peer(stubIn, 0, "--serve", "echo"), w.peer(backendIn, 0)
				victim := map[string]*process{"backend": backend, "stub": stub, "daemon": w.daemon}[role]
				small := Command{Op: "call", Model: "echo", Words: 1}
				large := Command{Op: "call", Model: "echo", Words: 1 << 10}
				hurried := large
				hurried.Seconds = brief
				reopen := Command{Op: "close", Model: "echo"}

				// A link needs no descriptor, until its first tensor needs a segment.
				backend.do(small)
				restore := victim.starve(0)
				backend.do(small)
				switch victim {
				case w.daemon:
					backend.do(large)
				case backend:
					require.Regexp(t, namesDescriptors, backend.try(large).Error)
				case stub: // it loses the link, and the call, which has not started, waits for the next
					waiting := backend.send(large)
					stub.until("the link is gone", func(c *controlpb.Counters) bool { return len(c.GetLinks()) == 0 })
					restore()
					waiting.succeeds()
				}
				restore()
				backend.do(large)

				// One more each time moves the failure through every step of a new link.
				for spare, worked := 0, false; !worked; spare++ {
					backend.do(reopen)
					w.eventually("the link is gone", func() bool {
						listed := w.counters()
						return listed[backend.pid] == nil && len(listed[stub.pid]) == 1 && len(listed[stub.pid][0].GetLinks()) == 0
					})
					restore = victim.starve(spare)
					reply := backend.try(hurried)
					t.Log(spare, reply.Error)
					worked = reply.Error == ""
					require.False(t, worked && spare == 0, "a link needs descriptors")
					restore()
					backend.do(large)
					hurried.Seconds *= 1.05
					require.Less(t, spare, 100, "no number of descriptors is enough")
				}
			})
		}
	})
}
