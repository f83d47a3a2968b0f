package supervisor

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/tracing"
)

// modelRequest is what a model asks about another.
type modelRequest struct {
	Name, Version string
	Dependents    bool
	repository.Override
}

// serveRequests answers what a Python model asks of the daemon, each request in its own
// time, until its process has gone. tensorduct/_triton/daemon.py is the other end.
func (p *process) serveRequests(socket io.ReadWriter) {
	metrics := p.version.supervisor.Metrics.NewOwner()
	defer metrics.Close()
	answer := func(id uint64, value any, err error) {
		reply := map[string]any{"id": id, "value": value}
		if err != nil {
			reply["error"], reply["code"] = err.Error(), uint32(fault.Code(err))
		}
		_ = json.NewEncoder(socket).Encode(reply) // in one write, which fails only once the process has gone
	}
	for decoder := json.NewDecoder(socket); ; {
		var message struct {
			ID      uint64
			Service string
			Request json.RawMessage
		}
		if decoder.Decode(&message) != nil {
			return
		}
		if message.Service == "hop" { // which has no answer
			p.recordHop(message.Request)
			continue
		}
		if message.Service == "metric" {
			value, err := serve(message.Request, metrics.Do)
			answer(message.ID, value, err)
			continue
		}
		go func() {
			value, err := serve(message.Request, func(r modelRequest) (any, error) { return p.serveModel(message.Service, r) })
			answer(message.ID, value, err)
		}()
	}
}

func (p *process) recordHop(text []byte) {
	var hop tracing.Hop
	if tracer := p.version.supervisor.Tracer; tracer != nil && json.Unmarshal(text, &hop) == nil {
		tracer.Record(&hop)
	}
}

func serve[Request any](text []byte, do func(Request) (any, error)) (any, error) {
	var request Request
	if err := json.Unmarshal(text, &request); err != nil {
		return nil, err
	}
	return do(request)
}

func (p *process) serveModel(service string, r modelRequest) (any, error) {
	s, ctx := p.version.supervisor, p.version.Life()
	switch service {
	case "address":
		p.version.generation.calls.Store(true)
		model, err := s.describe(ctx, r.Name, r.Version, 0)
		return model.Address, err
	case "ready":
		if v, err := s.Hold(r.Name, r.Version); err == nil {
			defer v.Release()
			return v.Ready(), nil
		}
		_, err := s.describe(ctx, r.Name, r.Version, 0)
		return err == nil, nil
	case "load":
		slog.Info("load requested", "model", r.Name, "caller", p.output.label)
		return nil, s.Load(ctx, r.Name, r.Override)
	case "unload":
		slog.Info("unload requested", "model", r.Name, "caller", p.output.label)
		return nil, s.Unload(ctx, r.Name, r.Dependents)
	}
	return nil, fmt.Errorf("the daemon has no service %q", service)
}
