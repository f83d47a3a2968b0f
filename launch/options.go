package launch

import (
	"io"
	"os"
	"time"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

// Option changes a default of [Start].
type Option func(*options)

type options struct {
	supervisor.Options
	instances int
	args      []string
	handle    []backend.Option
}

func newOptions(opts []Option) options {
	o := options{Options: supervisor.Options{Python: supervisor.DefaultPython(), Output: os.Stderr}}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithInstances sets how many processes serve the model. The default is 1, or what a folder's config says.
func WithInstances(count int) Option { return func(o *options) { o.instances = count } }

// WithExecuteTimeout replaces an instance whose call has run for this long, and fails the call.
// By default a call may run for ever.
func WithExecuteTimeout(limit time.Duration) Option {
	return func(o *options) { o.ExecuteTimeout = limit }
}

// WithPython names the interpreter of a Python model. The default is TENSORDUCT_PYTHON, or else python3.
func WithPython(interpreter string) Option { return func(o *options) { o.Python = interpreter } }

// WithArgs gives arguments to a target that is a program.
func WithArgs(args ...string) Option { return func(o *options) { o.args = append(o.args, args...) } }

// WithEnv adds variables, each NAME=VALUE, to the environment that instances inherit.
func WithEnv(variables ...string) Option {
	return func(o *options) { o.Environment = append(o.Environment, variables...) }
}

// WithOutput takes what instances print, in place of standard error. Each write is whole lines, each under
// an instance's name, and no two writes overlap.
func WithOutput(w io.Writer) Option { return func(o *options) { o.Output = w } }

// WithHandle passes options to [backend.Open].
func WithHandle(opts ...backend.Option) Option {
	return func(o *options) { o.handle = append(o.handle, opts...) }
}
