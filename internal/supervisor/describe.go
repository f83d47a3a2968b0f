package supervisor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// describe returns what a model declares, whoever started the model.
func (s *Supervisor) describe(ctx context.Context, name, version string, wait time.Duration) (ensemble.Model, error) {
	address := name
	var labels map[string][]string
	v, err := s.Hold(name, version)
	if err == nil {
		defer v.Release()
		labels = v.Model.Labels
		if version != "" {
			address += ":" + version
		}
		if v.Config.GetBackend() != repository.Executable {
			declared, err := repository.Schema(v.Config)
			model := stepModel(address, declared, v.Config.GetMaxBatchSize(), labels)
			model.Sequences = v.hasSequences()
			return model, err
		}
	} else if fault.Code(err) != codes.NotFound || s.current(name) != nil || version != "" && version != roster.IndependentVersion {
		return ensemble.Model{}, err
	}
	declared, askErr := s.askControl(ctx, address, wait)
	if askErr != nil {
		return ensemble.Model{}, cmp.Or(err, fault.With(codes.Unavailable, askErr))
	}
	return stepModel(address, declared, 0, labels), nil
}

func stepModel(address string, declared *schema.Model, maxBatch int32, labels map[string][]string) ensemble.Model {
	if declared == nil {
		return ensemble.Model{}
	}
	return ensemble.Model{
		Address: address, Inputs: declared.Inputs.Specs, Outputs: declared.Outputs.Specs, Decoupled: declared.Decoupled,
		Sequences: declared.Scheduling.Sequences, MaxBatch: maxBatch, Labels: labels,
	}
}

func (v *Version) hasSequences() bool {
	if v.ensemble != nil {
		return slices.ContainsFunc(v.ensemble.Models, func(step ensemble.Model) bool { return step.Sequences })
	}
	return v.Config.GetSequenceBatching() != nil
}

func (s *Supervisor) askControl(ctx context.Context, name string, wait time.Duration) (*schema.Model, error) {
	client, err := control.NewClient(s.Socket)
	if err != nil {
		return nil, err
	}
	defer client.Close() //nolint:errcheck // Close fails only the second time
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_ = client.WaitReady(waiting, name) // GetModel says what is missing
	declared, err := client.GetModel(ctx, &controlpb.GetModelRequest{Name: name})
	if err != nil {
		return nil, fault.From(err)
	}
	return schema.FromProto(declared)
}
