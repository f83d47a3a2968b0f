package backend

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// Option changes a default of [Open].
type Option func(*options)

type options struct {
	settings.Settings
	features wire.Features
	cleanups *[]func() // a pointer, since options must stay comparable
}

// WithSocket names the daemon's socket. The default is control.DefaultSocket,
// which honours TENSORDUCT_SOCKET.
func WithSocket(path string) Option { return func(o *options) { o.Socket = path } }

// WithBudget gives this handle a limit of its own on the shared memory that its
// inputs take. By default all handles and stubs of a process share one budget:
// TENSORDUCT_BUDGET, or else half the memory of the machine or the cgroup.
func WithBudget(sizeBytes int) Option {
	return func(o *options) { o.Budget = settings.NewBudget(sizeBytes) }
}

// WithSpin sets how long a caller polls for a reply before it sleeps. The default is 100 µs,
// and up to 1 ms is added for the time that large inputs take to read and write. When calls
// come with pauses, a caller also polls around the time that the reply usually comes, and
// wakes the model as a request is made. Zero turns all of this off.
func WithSpin(limit time.Duration) Option { return func(o *options) { o.Spin = limit } }

// WithWaitLimit sets how long to wait for the daemon, for an instance of the model
// or for room in the budget, when the context has no deadline. The default is 30 s.
// A wait for room starts afresh whenever an earlier wait gets its room.
// The limit does not apply to the time that a model takes.
func WithWaitLimit(limit time.Duration) Option { return func(o *options) { o.WaitLimit = limit } }

// WithErrorResponses lets a decoupled model report an error and go on, as Triton's Python
// models may. Such an error comes as a response with no outputs: see [Response.Err].
// Without this option, a model's first error ends its call.
func WithErrorResponses() Option {
	return func(o *options) { o.features |= wire.FeatureErrorResponses }
}

// WithCleanup has [Model.Close] call a function last, such as one that stops the model's processes.
// The function is not called if [Open] fails.
func WithCleanup(cleanup func()) Option {
	return func(o *options) { *o.cleanups = append(*o.cleanups, cleanup) }
}
