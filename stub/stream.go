package stub

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// Send is for decoupled models. It sends the outputs and parameters made since the
// last Send as one response; their memory is then the caller's. Returning from the
// handler sends the final mark, after a last response if anything is unsent.
//
// Send waits while the caller has 16 responses unread, or fewer if they overdraw the
// budget. It fails once the call is cancelled or its deadline has passed: return that error.
func (h Call) Send() error {
	if !h.current() {
		return errCallEnded
	}
	c, s := h.call, h.call.server
	if !s.model.Decoupled {
		return fault.New(codes.Internal, "model %q is not decoupled, so its handler cannot Send", s.model.Name)
	}
	large := c.unsentBytes > 0
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := c.sendResponse(); err != nil || !large {
		return err
	}
	return c.awaitReader()
}

func (c *call) sendResponse() error {
	defer c.resetResponse()
	if err := c.awaitCredit(); err != nil {
		return err
	}
	err := c.peer.link.Send(wire.Header{Kind: wire.KindReply, Flags: wire.FlagResponse, ID: c.id}, &c.outputs, nil)
	if err == nil {
		c.credit--
	}
	return err
}

// awaitCredit returns once the call may send a response.
func (c *call) awaitCredit() error {
	if c.credit == 0 && !c.deadline.IsZero() { // a backend that is stopped sends no cancel
		defer c.credited.SignalAfter(time.Until(c.deadline)).Stop()
	}
	for c.cause == nil {
		if c.expired() {
			return errExpired
		} else if c.credit > 0 {
			return nil
		}
		c.credited.Wait(0)
	}
	return c.cause
}
