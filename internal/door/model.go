package door

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/door/stats"
	"github.com/tensorduct/tensorduct/internal/fault"
)

// waitLimit is how long a request with no deadline waits for a stub that is restarting.
const waitLimit = 10 * time.Second

// model is one version of one load of a model. A model is safe for concurrent use.
type model struct {
	name, version   string
	address, socket string
	supervised      Version // nil for an independent model
	stats           *stats.Version
	users           sync.WaitGroup
	replyBytes      atomic.Int64 // of the last reply

	opening  chan struct{} // full while the handle is being opened
	handle   atomic.Pointer[backend.Model]
	declared atomic.Pointer[Declaration]
}

func (m *model) release() {
	m.users.Done()
	if m.supervised != nil {
		m.supervised.Release()
	}
}

func (m *model) linked() bool {
	handle := m.handle.Load()
	return handle != nil && handle.Ready()
}

func (m *model) open(ctx context.Context) (*backend.Model, error) {
	if handle := m.handle.Load(); handle != nil {
		return handle, nil
	}
	limited, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	select {
	case m.opening <- struct{}{}:
		defer func() { <-m.opening }()
	case <-limited.Done():
		return nil, m.unreachable(ctx, limited.Err())
	}
	if m.handle.Load() == nil {
		handle, err := backend.Open(limited, m.address, backend.WithSocket(m.socket), backend.WithWaitLimit(waitLimit), backend.WithErrorResponses())
		if err != nil {
			return nil, m.unreachable(ctx, err)
		}
		m.handle.Store(handle)
	}
	return m.handle.Load(), nil
}

// byItsName puts the name that clients know in place of the model's address, in an error that may be nil.
func (m *model) byItsName(err error) error {
	if err == nil || m.address == m.name {
		return err
	}
	return fault.Reword(err, strings.ReplaceAll(err.Error(), strconv.Quote(m.address), strconv.Quote(m.name)))
}

// unreachable blames the model only if the request itself had time left.
func (m *model) unreachable(ctx context.Context, cause error) error {
	code := codes.Unavailable
	if err := ended(ctx); err != nil {
		code = fault.Code(err)
	}
	return fault.New(code, "model %q is not ready: %w", m.name, cause)
}

// ended is ctx.Err, but does not wait for a timer: a peer that was given the deadline may have
// seen the deadline pass first.
func ended(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}
