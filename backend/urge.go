package backend

import (
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// A stub holds back the calls of a caller that has too many of its replies. A caller that
// is itself serving a call may free those only by going on, so it urges the calls that must.

// nestedHandle is a model's handle as a [pool.Handle].
type nestedHandle Model

// Urge implements [pool.Handle].
func (h *nestedHandle) Urge(origin *pool.Origin) {
	m := (*Model)(h)
	m.mu.Lock()
	defer m.mu.Unlock()
	for k := range m.linked {
		for _, s := range k.slots {
			if s.call != nil && s.call.origin == origin {
				k.urge(s.id)
			}
		}
	}
}

// urgent reports whether a call is to be urged as it is sent. A model's call that was not
// given its handler's context has no stub to decide for it, and always is.
func (c *call) urgent() bool {
	if c.origin == nil {
		return c.model.endpoint.Memory.Nested(nil)
	}
	return c.origin.Urged()
}

func (k *conn) urge(id uint64) {
	if k.link.Has(wire.FeatureUrge) {
		k.link.Notify(wire.Header{Kind: wire.KindUrge, ID: id})
	}
}
