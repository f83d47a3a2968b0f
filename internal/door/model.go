package door

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/supervisor"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// waitLimit is how long a request with no deadline waits for a stub that is restarting.
const waitLimit = 10 * time.Second

// model is one version of one load of a model. It is safe for concurrent use.
type model struct {
	name, version   string
	address, socket string
	supervised      *supervisor.Version // nil if it is independent
	stats           *stats
	users           sync.WaitGroup
	replyBytes      atomic.Int64 // of the last reply

	opening  chan struct{} // full while the handle is being opened
	handle   atomic.Pointer[backend.Model]
	declared atomic.Pointer[declaration]
}

// declaration is what requests are checked against.
type declaration struct {
	*schema.Model
	config   *tritonpb.ModelConfig
	labels   map[string][]string
	metadata backend.Metadata // that it was made from, unless it comes from the config
}

func (m *model) release() {
	if m.users.Done(); m.supervised != nil {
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

// unreachable blames the model only if the request itself had time left.
func (m *model) unreachable(ctx context.Context, cause error) error {
	code := codes.Unavailable
	if err := ended(ctx); err != nil {
		code = fault.Code(err)
	}
	return fault.New(code, "model %q is not ready: %w", m.name, cause)
}

// ended is ctx.Err, but does not wait for a timer: a peer that was given the deadline may have seen it pass first.
func ended(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// declaration comes from the config, or for a program that declares its own tensors,
// from its stub, which may be replaced by one that declares others.
func (m *model) declaration(ctx context.Context) (d *declaration, err error) {
	d = m.declared.Load()
	if v := m.supervised; v != nil && v.Config.GetBackend() != repository.Executable {
		if d == nil {
			d = &declaration{config: repository.WithDefaults(v.Config), labels: v.Model.Labels}
			if d.Model, err = repository.Schema(v.Config); err != nil {
				return nil, err
			}
			m.declared.Store(d)
		}
		return d, nil
	}
	handle, err := m.open(ctx)
	if err != nil {
		return nil, err
	}
	if metadata := handle.Metadata(); d == nil || !reflect.DeepEqual(metadata, d.metadata) {
		if d, err = m.declare(metadata); err != nil {
			return nil, err
		}
		m.declared.Store(d)
	}
	return d, nil
}

func (m *model) declare(metadata backend.Metadata) (d *declaration, err error) {
	config := &tritonpb.ModelConfig{Name: m.name, Backend: "tensorduct"}
	d = &declaration{config: config, metadata: metadata}
	if v := m.supervised; v != nil {
		proto.Merge(config, v.Config)
		config.Input, config.Output, config.MaxBatchSize, config.SchedulingChoice, d.labels = nil, nil, 0, nil, v.Model.Labels
	}
	config.ModelTransactionPolicy = &tritonpb.ModelTransactionPolicy{Decoupled: metadata.Decoupled}
	for _, spec := range metadata.Inputs {
		config.Input = append(config.Input,
			&tritonpb.ModelInput{Name: spec.Name, DataType: tritonpb.DataType(spec.DataType), Dims: shapeOf(spec), Optional: spec.Optional})
	}
	for _, spec := range metadata.Outputs {
		config.Output = append(config.Output, &tritonpb.ModelOutput{Name: spec.Name, DataType: tritonpb.DataType(spec.DataType), Dims: shapeOf(spec)})
	}
	d.Model, err = schema.New(m.name, metadata.Inputs, metadata.Outputs, metadata.Decoupled)
	return d, err
}

// shapeOf gives a tensor of any rank the nearest shape that the protocol has.
func shapeOf(spec tensor.Spec) []int64 {
	if spec.AnyShape {
		return []int64{-1}
	}
	return spec.Shape
}
