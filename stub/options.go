package stub

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/settings"
)

// Option changes a default of [Serve].
type Option func(*options)

type options struct {
	settings.Settings
	concurrency    int
	drainTimeout   time.Duration
	lenientOutputs bool
	queue          *Queue
	sequences      *sequences
}

func newOptions(opts []Option) options {
	o := options{Settings: settings.Default(), queue: new(Queue), concurrency: 4096, drainTimeout: 5 * time.Second}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithSocket names the daemon's socket. The default is control.DefaultSocket,
// which honours TENSORDUCT_SOCKET.
func WithSocket(path string) Option { return func(o *options) { o.Socket = path } }

// WithBudget gives this stub a limit of its own on the shared memory that its
// outputs take. By default all stubs and backend handles of a process share one
// budget: TENSORDUCT_BUDGET, or else half the memory of the machine or the cgroup.
// Running handlers may overdraw a budget by as much again.
func WithBudget(sizeBytes int) Option {
	return func(o *options) { o.Budget = settings.NewBudget(sizeBytes) }
}

// WithSpin sets how long the stub polls for the next call before it sleeps. The default is
// 100 µs, and up to 1 ms is added for the time that large inputs take to read and write. The
// stub also polls when a caller has said that a call is on its way. Zero turns both off.
func WithSpin(limit time.Duration) Option { return func(o *options) { o.Spin = limit } }

// WithWaitLimit sets how long a call with no deadline waits for its caller to release
// earlier replies, while the budget is overdrawn. The default is 30 s.
func WithWaitLimit(limit time.Duration) Option { return func(o *options) { o.WaitLimit = limit } }

// WithConcurrency sets the most handlers that run at once. The default is 4,096.
// With 1, calls run one after another, in order of arrival. A handler that waits in
// [Call.Send] counts, so a stream beyond the limit starts only when an earlier one ends.
// A call beyond the limit goes to whichever instance of the model is free first.
func WithConcurrency(handlers int) Option { return func(o *options) { o.concurrency = handlers } }

// WithDrainTimeout sets how long calls in flight may take to finish once Serve's
// context has ended, before they are cancelled. The default is 5 s.
func WithDrainTimeout(limit time.Duration) Option {
	return func(o *options) { o.drainTimeout = limit }
}

// WithLenientOutputs sends an output as it is when its datatype or shape departs from the
// declaration, as Triton does. It is for a stub that passes on other models' outputs.
// By default such an output fails the call.
func WithLenientOutputs() Option { return func(o *options) { o.lenientOutputs = true } }
