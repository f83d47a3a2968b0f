package ensemble

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/stub"
)

// Command is the hidden subcommand of this program that calls [Serve].
const Command = "ensemble-stub"

// waitLimit is how long a call with no deadline waits for a step that has no instance.
const waitLimit = 10 * time.Second

// Job is what an ensemble's process is to run.
type Job struct {
	Config        []byte // a ModelConfig
	Models        []Model
	StrictOutputs bool
	DrainTimeout  time.Duration
}

type server struct {
	daemon  io.Writer
	graph   *Graph
	handles map[string]*backend.Model // by address
	places  map[*step]*places         // nil with no max_inflight_requests
}

// Serve runs the ensemble that a [Job] in JSON describes, until ctx ends. The steps of traced calls
// are reported to daemon, from any goroutine.
func Serve(ctx context.Context, jobJSON io.Reader, daemon io.Writer) (err error) {
	var job Job
	s, config := &server{daemon: daemon, handles: map[string]*backend.Model{}}, new(tritonpb.ModelConfig)
	if err := json.NewDecoder(jobJSON).Decode(&job); err != nil {
		return fmt.Errorf("reading the job: %w", err)
	} else if err := proto.Unmarshal(job.Config, config); err != nil {
		return err
	} else if s.graph, err = Compile(config, job.Models); err != nil {
		return err
	}
	for _, step := range s.graph.steps {
		if address := step.model.Address; s.handles[address] == nil {
			if s.handles[address], err = backend.Open(ctx, address, backend.WithWaitLimit(waitLimit)); err != nil {
				return fmt.Errorf("%s: %w", step, err)
			}
			defer s.handles[address].Close()
		}
	}
	if limit := config.GetEnsembleScheduling().GetMaxInflightRequests(); limit > 0 {
		s.places = map[*step]*places{}
		for _, step := range s.graph.steps {
			s.places[step] = &places{limit: int(limit)}
		}
	}
	declared := s.graph.declared
	model := stub.Model{Name: declared.Name, Inputs: declared.Inputs.Specs, Outputs: schema.CloneSpecs(declared.Outputs.Specs), Decoupled: s.graph.Decoupled()}
	options := []stub.Option{stub.WithDrainTimeout(job.DrainTimeout), stub.WithQueue(stub.Queue{MaxBatchRows: int(config.GetMaxBatchSize())})}
	if !job.StrictOutputs { // a step's output may depart from its config
		options = append(options, stub.WithLenientOutputs())
		for i := range model.Outputs {
			model.Outputs[i].Shape, model.Outputs[i].AnyShape = nil, true
		}
	}
	return stub.Serve(ctx, model, s.handle, options...)
}
