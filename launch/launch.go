package launch

import (
	"context"
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/solo"
)

// Start runs a model, and returns a handle once every instance is up. The target is one of:
//
//   - FILE.py:FUNCTION, a function that tensorduct.model has declared, or FILE.py if the file has only one
//   - a model's folder, as in a repository
//   - a program that serves one model at TENSORDUCT_SOCKET, as stub.Serve does; see [WithArgs]
//
// If an instance fails to start, the error has its traceback or its last output. Start waits for as long
// as the instances live, or until ctx ends. ctx has no effect once Start has returned.
//
// Closing the handle stops the instances, and waits for their end. An instance that takes more than
// 5 seconds is killed.
func Start(ctx context.Context, target string, opts ...Option) (*backend.Model, error) {
	o := newOptions(opts)
	if o.ExecuteTimeout < 0 {
		return nil, fmt.Errorf("the execute timeout is %s; it cannot be negative", o.ExecuteTimeout)
	}
	model, err := solo.Find(ctx, target, o.args, &o.Options)
	if err != nil {
		return nil, err
	}
	if err := model.SetInstances(o.instances); err != nil {
		return nil, err
	}
	if model.IsEnsemble() {
		return nil, fmt.Errorf(`%q is an ensemble, which only the command can run; use "tensorduct run" and backend.Open`, target)
	}
	o.Explicit = false // or the model could load an ensemble
	daemon, err := solo.Start(ctx, model, o.Options)
	if err != nil {
		return nil, fmt.Errorf("starting %q: %w", target, err)
	}
	own := []backend.Option{backend.WithSocket(daemon.Socket), backend.WithCleanup(daemon.Stop)}
	handle, err := backend.Open(ctx, daemon.Model, slices.Concat(o.handle, own)...)
	if err != nil {
		daemon.Stop()
		return nil, err
	}
	return handle, nil
}
