package link

import (
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/settings"
)

// Endpoint is what all links of a stub, or of a backend's model handle, share.
type Endpoint struct {
	Poller *poll.Poller
	Table  *counters.Table
	Memory *pool.Memory

	mu *sync.Mutex
}

// NewEndpoint applies a role's settings. mu is the owner's lock, which becomes the
// endpoint's lock and the poller's. onTick is as for [poll.New].
func NewEndpoint(role string, s settings.Settings, mu *sync.Mutex, onTick func(last bool)) (*Endpoint, error) {
	memory, err := s.ResolveBudget(role)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{mu: mu}
	e.Table, err = counters.Create()
	if err != nil {
		return nil, fault.With(codes.ResourceExhausted, err)
	}
	e.Poller, err = poll.New(mu, s.Spin, onTick)
	if err != nil {
		e.Table.Close()
		return nil, fault.With(codes.ResourceExhausted, err)
	}
	e.Memory = pool.NewMemory(memory, s.WaitLimit, e.Table, e.readReleases)
	return e, nil
}

// Close follows the poller's Close, once nothing counts in the table any more.
func (e *Endpoint) Close() {
	e.Memory.Leave()
	e.Table.Close()
}

func (e *Endpoint) readReleases() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.Poller.Poll()
}
