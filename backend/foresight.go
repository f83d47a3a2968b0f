package backend

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// When calls come with pauses, both ends sleep, and two wake-ups would be most of a call's
// cost. So the stub is woken while the request is being filled, and the caller shortly before
// the model's usual time is up.

// longestForetold is the longest time to fill a request for which the stub is told ahead.
// A longer time is too uncertain to hit.
const longestForetold = 20 * time.Millisecond

// foretell tells the instance that a new request is likely to go to when to expect the
// call, if the instance is idle and asleep. It takes the lock.
func (m *Model) foretell(r *request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.schema.Scheduling.Sequences && len(m.conns) > 1 {
		return // the instance follows from the sequence
	}
	k := m.best(nil)
	if k == nil || k.inFlight > 0 || !k.link.Has(wire.FeatureExpect) || !k.link.PeerAsleep() {
		return
	}
	if usual, known := m.fillTime.Usual(); known && usual <= longestForetold {
		k.link.Notify(wire.Header{Kind: wire.KindExpect, Arg: uint32(usual)})
	}
	r.begunAt = poll.Now()
}

// expectReply has a call's waiter be awake when the first reply usually comes.
func (k *conn) expectReply(c *call) {
	if !k.slow || c.decoupled || k.model.endpoint.Poller.Ticking() {
		return
	}
	s := &k.slots[wire.Header{ID: c.id}.Slot()]
	if usual, known := k.callTime.Usual(); known && s.weight > 0 {
		c.waiter.Expect(s.sentAt, usual)
	}
}
