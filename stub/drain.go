package stub

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// cancelGrace is how long Serve waits for handlers that it has cancelled.
const cancelGrace = time.Second

var errStopping = fault.New(codes.Unavailable, "the stub is stopping")

// drain asks every backend to stop calling. Each closes its link after its last reply, or leaves
// the link open for the stub's sequences.
func (s *server) drain(timeout time.Duration) {
	drained := make(chan struct{})
	s.mu.Lock()
	s.drained = drained
	for _, p := range s.peers {
		p.link.Notify(wire.Header{Kind: wire.KindDrain})
	}
	s.reviewRoom()
	s.noteIfDrained()
	s.mu.Unlock()
	select {
	case <-drained:
	case <-time.After(timeout):
	}
}

// draining needs server.mu.
func (s *server) draining() bool { return s.drained != nil }

// noteIfDrained ends the drain once no caller is left, or no sequence. It needs server.mu.
func (s *server) noteIfDrained() {
	if !s.draining() {
		return
	}
	done := len(s.peers) == 0
	if s.sequences != nil {
		done = s.sequences.live == 0 || done && !s.registered
	}
	if !done {
		return
	}
	select {
	case <-s.drained:
	default:
		close(s.drained)
	}
}

// stop cancels what is left, and frees everything once the handlers have returned.
func (s *server) stop() error {
	s.endpoint.Poller.Close(errStopping)
	s.mu.Lock()
	s.scheduler.sentry = dismissed
	s.sentry.Signal()
	s.mu.Unlock()
	freed := make(chan struct{})
	go func() {
		s.workers.Wait()
		s.discards.Close()
		s.endpoint.Close()
		close(freed)
	}()
	select {
	case <-freed:
		return nil
	case <-time.After(cancelGrace):
		return fault.New(codes.DeadlineExceeded, "model %q: a handler is still running %s after its call was cancelled", s.model.Name, cancelGrace)
	}
}
