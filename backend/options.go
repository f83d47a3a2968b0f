package backend

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/shm"
)

// Option changes a default of [Open].
type Option func(*options)

type options struct{ settings.Settings }

// WithSocket names the daemon's socket. The default is control.DefaultSocket,
// which honours TENSORDUCT_SOCKET.
func WithSocket(path string) Option { return func(o *options) { o.Socket = path } }

// WithBudget gives this handle a limit of its own on the shared memory that its
// inputs take. By default all handles and stubs of a process share one budget:
// TENSORDUCT_BUDGET, or else half the memory of the machine or the cgroup.
func WithBudget(sizeBytes int) Option {
	return func(o *options) { o.Budget = shm.NewBudget(sizeBytes) }
}

// WithSpin sets how long a caller polls for a reply before it sleeps. The default
// is 100 µs, and up to 1 ms is added for the time
// that large inputs take to read and write. Zero turns spinning off.
func WithSpin(limit time.Duration) Option { return func(o *options) { o.Spin = limit } }

// WithWaitLimit sets how long to wait for the daemon, for an instance of the model
// or for room in the budget, when the context has no deadline. The default is 30 s.
// It does not limit the time that a model takes.
func WithWaitLimit(limit time.Duration) Option { return func(o *options) { o.WaitLimit = limit } }
