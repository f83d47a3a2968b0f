package link

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/shm"
)

// Endpoint is what all links of a stub, or of a backend's model handle, share.
type Endpoint struct {
	Poller *Poller
	Table  *counters.Table

	budget    *shm.Budget
	setting   string // how a user raises the budget
	waitLimit time.Duration
}

// NewEndpoint applies a role's settings. onTick is as for [NewPoller].
func NewEndpoint(role string, s settings.Settings, onTick func(last bool)) (*Endpoint, error) {
	budget, setting, err := s.ResolveBudget(role)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{budget: budget, setting: setting, waitLimit: s.WaitLimit}
	if e.Table, err = counters.Create(); err != nil {
		return nil, fault.With(codes.ResourceExhausted, err)
	}
	if e.Poller, err = NewPoller(s.Spin, onTick); err != nil {
		e.Table.Close()
		return nil, fault.With(codes.ResourceExhausted, err)
	}
	return e, nil
}
