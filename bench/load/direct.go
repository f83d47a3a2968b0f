package load

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
)

// Direct calls a model over its links.
type Direct struct {
	work    Work
	model   *backend.Model
	control *control.Client

	timed, busy, delay atomic.Int64
}

// NewDirect leaves the handle and the client to its caller to close.
func NewDirect(work Work, model *backend.Model, client *control.Client) *Direct {
	return &Direct{work: work, model: model, control: client}
}

func (d *Direct) each(ctx context.Context, visit func(backend.Response)) (err error) {
	request := d.model.NewRequest()
	defer request.Release()
	for _, input := range d.work.Inputs {
		err = errors.Join(err, request.Copy(ctx, input))
	}
	for key, value := range d.work.Params {
		err = errors.Join(err, request.SetParam(key, value))
	}
	if err != nil {
		return err
	}
	request.Want(d.work.Outputs...)
	request.WantTiming()
	call, err := request.Submit(ctx)
	if err != nil {
		return err
	}
	for response, err := range call.Responses() {
		if err != nil {
			return err
		}
		visit(response)
	}
	return nil
}

// Sample implements [Server].
func (d *Direct) Sample(ctx context.Context) (outputs []tensor.Tensor, err error) {
	err = d.each(ctx, func(response backend.Response) {
		outputs = nil
		for _, output := range response.Outputs() {
			outputs = append(outputs, output.Clone())
		}
	})
	return outputs, err
}

func (d *Direct) call(ctx context.Context) error {
	return d.each(ctx, func(response backend.Response) {
		if timing := response.Timing(); timing.BatchCalls > 0 {
			d.timed.Add(1)
			d.busy.Add(int64(timing.Busy))
			d.delay.Add(int64(timing.BatchDelay))
		}
	})
}

func (d *Direct) totals(ctx context.Context) (totals, error) {
	t := totals{calls: d.timed.Load(), model: time.Duration(d.busy.Load()), queue: time.Duration(d.delay.Load())}
	status, err := d.control.Status(ctx, new(controlpb.StatusRequest))
	for _, model := range status.GetModels() {
		if model.GetModel().GetName() == d.work.Model || slices.Contains(model.GetAliases(), d.work.Model) {
			for _, instance := range model.GetInstances() {
				t.copiedBytes += int64(instance.GetCounters().GetCopiedBytes())
			}
		}
	}
	for _, handle := range status.GetBackends() {
		if int(handle.GetPid()) == os.Getpid() {
			t.copiedBytes += int64(handle.GetCounters().GetCopiedBytes())
		}
	}
	return t, err
}

// SplitQueue corrects a direct row by one with a single call in flight. A call that waits
// in the ring for a busy stub is queued, though no stub can time that.
func SplitQueue(row *Row, alone Row) {
	if row.TransportNanos != nil && alone.TransportNanos != nil {
		waited := max(*row.TransportNanos-*alone.TransportNanos, 0)
		row.QueueNanos, row.TransportNanos = new(*row.QueueNanos+waited), new(*row.TransportNanos-waited)
	}
}
