package topic

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/settings"
)

// Option changes a default of [Publish] or [Subscribe].
type Option func(*options)

type options struct {
	settings.Settings
	depth int
	drops bool
}

func newOptions(opts []Option) options {
	o := options{Settings: settings.Default(), depth: 16}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithSocket names the daemon's socket. The default is control.DefaultSocket,
// which honours TENSORDUCT_SOCKET.
func WithSocket(path string) Option { return func(o *options) { o.Socket = path } }

// WithBudget gives a publisher a limit of its own on the shared memory that its messages take. By
// default it shares the process's budget: TENSORDUCT_BUDGET, or else half the memory.
func WithBudget(sizeBytes int) Option {
	return func(o *options) { o.Budget = settings.NewBudget(sizeBytes) }
}

// WithSpin sets how long a wait polls before it sleeps. The default is 100 µs.
func WithSpin(limit time.Duration) Option { return func(o *options) { o.Spin = limit } }

// WithWaitLimit sets how long to wait for the daemon or for memory, when the context has no deadline.
// The default is 30 s. The limit does not apply to a wait for a message, or for a slow subscriber.
func WithWaitLimit(limit time.Duration) Option { return func(o *options) { o.WaitLimit = limit } }

// WithDepth sets how many of a publisher's messages a subscriber may have unread, from 1 to 1,024. The default is 16.
func WithDepth(messages int) Option { return func(o *options) { o.depth = messages } }

// WithDropping has a subscriber that is full drop its oldest message, and count it in [Subscriber.Missed].
// Without this option a full subscriber loses nothing, and holds its publishers back.
func WithDropping() Option { return func(o *options) { o.drops = true } }
