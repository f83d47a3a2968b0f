package bench

import (
	"context"
	"slices"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/stub"
)

const chainLength = 3

// openChain passes one tensor through three stubs in turn. Each restamps it in place.
func (s *session) openChain(ctx context.Context, row Row, w *work) (runner, error) {
	var r runner
	var names []string
	var models []*backend.Model
	var closers []func()
	r.close = func() {
		for _, closer := range slices.Backward(closers) {
			closer()
		}
	}
	for range chainLength {
		name := s.newName()
		peer, err := s.startPeer([]string{"chain-stub", s.daemonSocket(), name})
		if err != nil {
			r.close()
			return runner{}, err
		}
		closers, r.pids = append(closers, peer.Stop), append(r.pids, peer.PID())
		model, err := backend.Open(ctx, name, backend.WithSocket(s.daemonSocket()))
		if err != nil {
			r.close()
			return runner{}, err
		}
		closers, names, models = append(closers, model.Close), append(names, name), append(models, model)
	}
	r.run = oneAtATime(func() error { return callChain(ctx, models, w, int64(row.Bytes)) })
	r.copied = func() (uint64, error) { return copiedBytes(ctx, s.daemonSocket(), names) }
	return r, nil
}

func callChain(ctx context.Context, models []*backend.Model, w *work, size int64) error {
	first := echo{ctx: ctx, model: models[0], work: w, size: size}
	call, want, err := first.submit()
	for _, model := range models[1:] {
		if err == nil {
			call, err = forward(ctx, call, model)
		}
		want++
	}
	if err != nil {
		return err
	}
	return first.wait(call, want)
}

// forward makes one call's output the input of the next, and gives it up.
func forward(ctx context.Context, call backend.Call, to *backend.Model) (backend.Call, error) {
	response, err := call.Wait()
	if err != nil {
		return backend.Call{}, err
	}
	kept, err := response.Keep("out")
	if response.Release(); err != nil {
		return backend.Call{}, err
	}
	request := to.NewRequest()
	defer request.Release()
	err = request.Share(ctx, "in", kept)
	if kept.Release(); err != nil {
		return backend.Call{}, err
	}
	return request.Submit(ctx)
}

func restamp(call stub.Call) error {
	data, err := stub.MutableInput[byte](call, "in")
	if err != nil {
		return err
	} else if err := respond(data, data); err != nil {
		return err
	}
	return call.SetOutput("out", call.Inputs()[0])
}

// copiedBytes sums the counters of some models' stubs and backends.
func copiedBytes(ctx context.Context, socket string, models []string) (total uint64, err error) {
	client, err := control.NewClient(socket)
	if err != nil {
		return 0, err
	}
	defer client.Close() //nolint:errcheck // it fails only the second time
	status, err := client.Status(ctx, new(controlpb.StatusRequest))
	for _, model := range status.GetModels() {
		for _, instance := range model.GetInstances() {
			if slices.Contains(models, model.GetModel().GetName()) {
				total += instance.GetCounters().GetCopiedBytes()
			}
		}
	}
	for _, handle := range status.GetBackends() {
		if slices.Contains(models, handle.GetModel()) {
			total += handle.GetCounters().GetCopiedBytes()
		}
	}
	return total, err
}
