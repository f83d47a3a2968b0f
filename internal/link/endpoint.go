package link

import (
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/settings"
)

// Endpoint is what all links of a stub, or of a backend's model handle, share.
type Endpoint struct {
	Poller *Poller
	Table  *counters.Table

	// WaitLimit is how long to wait for memory that does not move, given no deadline.
	WaitLimit time.Duration

	memory    settings.Memory
	overdrawn atomic.Bool  // as last seen
	refusedAt atomic.Int64 // when the overdraft was last found used up, or 0 if it has had room since
}

// NewEndpoint applies a role's settings. onTick is as for [NewPoller].
func NewEndpoint(role string, s settings.Settings, onTick func(last bool)) (*Endpoint, error) {
	memory, err := s.ResolveBudget(role)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{memory: memory, WaitLimit: s.WaitLimit}
	if e.Table, err = counters.Create(); err != nil {
		return nil, fault.With(codes.ResourceExhausted, err)
	}
	if e.Poller, err = NewPoller(s.Spin, onTick); err != nil {
		e.Table.Close()
		return nil, fault.With(codes.ResourceExhausted, err)
	}
	return e, nil
}
