package topics

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

// stream is a publisher at full speed, with a subscriber that waits, and one that drops.
type stream struct {
	*world
	startPublisher               func(args ...string) *testkit.Process
	publisher, patient, dropping *testkit.Process
}

const endless = "1000000000"

// A blow falls on a stream, and then replaces what it has killed.
var blows = []struct {
	name string
	fall func(*stream)
}{
	{"kill the subscriber that drops", func(s *stream) {
		s.dropping.Kill()
		s.flows(s.patient)
		s.dropping = s.startSubscriber(2, "drop")
	}},
	{"stop the subscriber that drops", func(s *stream) {
		s.stop(s.dropping)
		s.flows(s.patient)
		s.dropping.Signal(syscall.SIGCONT)
	}},
	{"stop and kill a subscriber that waits", func(s *stream) {
		victim := s.startSubscriber(3, "wait")
		s.flows(victim)
		s.stop(victim)
		victim.Kill()
	}},
	{"stop the publisher", func(s *stream) {
		s.stop(s.publisher)
		s.publisher.Signal(syscall.SIGCONT)
	}},
	{"kill the daemon", func(s *stream) {
		s.daemon.Kill()
		s.flows(s.patient)
		s.daemon = s.startGo("daemon")
		testkit.Eventually(s, "all are back", func() bool { return len(s.status().GetPublishers())+len(s.status().GetSubscribers()) == 3 })
	}},
	{"kill the publisher", func(s *stream) {
		s.publisher.Kill()
		s.publisher = s.startPublisher("publish", endless)
		testkit.Eventually(s, "the successor is heard", func() bool { return strings.Count(s.patient.Output(), "\n0 0\n") == 2 })
	}},
}

// flows waits until each subscriber has taken some more messages.
func (s *stream) flows(subscribers ...*testkit.Process) {
	for _, p := range subscribers {
		before := len(p.Output())
		testkit.Eventually(s, "messages flow", func() bool { return strings.Count(p.Output()[before:], "\n") > 20 })
	}
}

// sockets counts a process's sockets, each of which is a link or the control channel.
func (w *world) sockets(p *testkit.Process) (count int) {
	dir := fmt.Sprintf("/proc/%d/fd/", p.PID())
	entries, err := os.ReadDir(dir)
	require.NoError(w, err)
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + entry.Name()); strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}

// Each subscriber checks every byte, and exits at a wrong one.
func TestAStreamOutlastsEveryBlow(t *testing.T) {
	for language, start := range peers {
		t.Run(language+" to", func(t *testing.T) {
			eachPeer(t, func(w *world) {
				s := &stream{world: w, startPublisher: func(args ...string) *testkit.Process { return start(w, args...) }}
				s.patient, s.dropping = w.startSubscriber(4, "wait"), w.startSubscriber(2, "drop")
				s.publisher = s.startPublisher("publish", endless)
				s.flows(s.patient, s.dropping)
				publishers, subscribers := w.sockets(s.publisher), w.sockets(s.patient)
				for _, blow := range blows {
					w.Log(blow.name)
					blow.fall(s)
					s.flows(s.patient, s.dropping)
					testkit.Eventually(w, "no link is left over", func() bool {
						return w.sockets(s.publisher) <= publishers && w.sockets(s.patient) <= subscribers
					})
				}
				s.publisher.Kill()
				s.patient.Signal(syscall.SIGTERM)
				assert.Zero(w, s.patient.Wait(w))
				w.lostNothing(s.patient)
			})
		})
	}
}

// lostNothing requires that a subscriber has printed the numbers of two publishers, each from 0 with no gap.
func (w *world) lostNothing(p *testkit.Process) {
	var next [2]int
	for _, line := range strings.Split(strings.TrimSpace(p.Output()), "\n")[1:] {
		switch line {
		case fmt.Sprint(next[0], 0):
			next[0]++
		case fmt.Sprint(next[1], 0):
			next[1]++
		default:
			require.FailNow(w, "a message is out of turn", "%q, where %v are due", line, next)
		}
	}
}
