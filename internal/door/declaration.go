package door

import (
	"context"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/tensor"
)

// Declaration is what requests to a model are checked against. A Declaration does not change.
type Declaration struct {
	*schema.Model
	Config   *tritonpb.ModelConfig
	labels   map[string][]string
	metadata backend.Metadata // from the model's stub; empty if the declaration comes from the config
}

// declaration comes from the model's config. A program that declares its own tensors is asked
// instead, at each request, since its replacement may declare other tensors.
func (m *model) declaration(ctx context.Context) (*Declaration, error) {
	if m.supervised != nil && m.supervised.Describe().Config.GetBackend() != repository.Executable {
		return m.declarationFromConfig()
	}
	handle, err := m.open(ctx)
	if err != nil {
		return nil, err
	}
	known, metadata := m.declared.Load(), handle.Metadata()
	if known != nil && reflect.DeepEqual(metadata, known.metadata) {
		return known, nil
	}
	d, err := m.declare(metadata)
	if err != nil {
		return nil, err
	}
	m.declared.Store(d)
	return d, nil
}

func (m *model) declarationFromConfig() (*Declaration, error) {
	if known := m.declared.Load(); known != nil {
		return known, nil
	}
	v := m.supervised.Describe()
	tensors, err := repository.Schema(v.Config)
	if err != nil {
		return nil, err
	}
	d := &Declaration{Model: tensors, Config: repository.WithDefaults(v.Config), labels: v.Model.Labels}
	m.declared.Store(d)
	return d, nil
}

// declare makes up a config for the tensors that a stub declares.
func (m *model) declare(metadata backend.Metadata) (d *Declaration, err error) {
	config := &tritonpb.ModelConfig{Name: m.name, Backend: "tensorduct"}
	d = &Declaration{Config: config, metadata: metadata}
	if m.supervised != nil {
		v := m.supervised.Describe()
		proto.Merge(config, v.Config)
		config.Input, config.Output, config.MaxBatchSize, config.SchedulingChoice = nil, nil, 0, nil
		d.labels = v.Model.Labels
	}
	config.ModelTransactionPolicy = &tritonpb.ModelTransactionPolicy{Decoupled: metadata.Decoupled}
	for _, spec := range metadata.Inputs {
		config.Input = append(config.Input,
			&tritonpb.ModelInput{Name: spec.Name, DataType: tritonpb.DataType(spec.DataType), Dims: ShapeOf(spec), Optional: spec.Optional})
	}
	for _, spec := range metadata.Outputs {
		config.Output = append(config.Output, &tritonpb.ModelOutput{Name: spec.Name, DataType: tritonpb.DataType(spec.DataType), Dims: ShapeOf(spec)})
	}
	d.Model, err = schema.New(m.name, metadata.Inputs, metadata.Outputs, metadata.Decoupled)
	return d, err
}

// ShapeOf returns a tensor's declared shape. A tensor of any rank gets the nearest shape that the protocol has.
func ShapeOf(spec tensor.Spec) []int64 {
	if spec.AnyShape {
		return []int64{-1}
	}
	return spec.Shape
}
