package control

import (
	"cmp"
	"context"
	"math"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/custody"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// instance is a registered stub, and the way to give it commands.
type instance struct {
	id       uint64
	pid      int32
	model    *schema.Model
	names    []string // that it is listed under; service.mu guards them
	title    string   // of its model's statistics
	retired  bool     // it is listed only for its sequences; service.mu guards this
	account  *account
	ward     custody.Ward    // nil unless it is supervised
	counters *counters.Table // mapped until its account is closed

	commands chan *controlpb.StubCommand
	gone     chan struct{}

	mu          sync.Mutex
	lastCommand uint64
	pending     map[uint64]chan *controlpb.CommandResult
}

func newInstance(id uint64, pid int32, model *schema.Model, table *counters.Table) *instance {
	return &instance{
		id: id, pid: pid, model: model, names: []string{model.Name}, title: model.Name, counters: table,
		commands: make(chan *controlpb.StubCommand),
		gone:     make(chan struct{}),
		pending:  map[uint64]chan *controlpb.CommandResult{},
	}
}

// relay carries commands and their results until the stub's stream ends, or the stub
// retires and retire says that nobody will come for it.
func (inst *instance) relay(stream controlpb.Control_RegisterServer, retire func() (expected bool)) error {
	go func() {
		defer close(inst.gone)
		for {
			message, err := stream.Recv()
			if err != nil || message.GetRetirement() != nil && !retire() {
				return
			}
			if waiting := inst.takePending(message.GetResult().GetCommandId()); waiting != nil {
				waiting <- message.GetResult()
			}
		}
	}()
	for {
		select {
		case command := <-inst.commands:
			if err := stream.Send(command); err != nil {
				return err
			}
		case <-inst.gone:
			return nil
		}
	}
}

func (inst *instance) takePending(commandID uint64) chan *controlpb.CommandResult {
	inst.mu.Lock()
	defer inst.mu.Unlock()
	waiting := inst.pending[commandID]
	delete(inst.pending, commandID)
	return waiting
}

// ask gives the stub a command, and returns the id that it made.
func (inst *instance) ask(ctx context.Context, command *controlpb.StubCommand) (uint64, error) {
	results := make(chan *controlpb.CommandResult, 1)
	inst.mu.Lock()
	inst.lastCommand++
	command.CommandId = inst.lastCommand
	inst.pending[command.CommandId] = results
	inst.mu.Unlock()
	defer inst.takePending(command.CommandId)

	for commands := inst.commands; ; {
		select {
		case commands <- command:
			commands = nil
		case result := <-results:
			if code := codes.Code(result.GetCode()); code != codes.OK {
				return 0, fault.New(code, "%s", result.GetMessage())
			}
			return result.GetId(), nil
		case <-inst.gone:
			return 0, fault.New(codes.Unavailable, "the instance of model %q with pid %d has left", inst.model.Name, inst.pid)
		case <-ctx.Done():
			return 0, fault.From(ctx.Err())
		}
	}
}

func (s *service) instance(id uint64) (*instance, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if inst := cmp.Or(s.instances[id], s.subscribers[id]); inst != nil {
		return inst, nil
	}
	return nil, fault.New(codes.Unavailable, "instance %016x is not registered", id)
}

// OpenLink has a stub claim the socket that a backend deposited.
func (s *service) OpenLink(ctx context.Context, request *controlpb.OpenLinkRequest) (*controlpb.OpenLinkResponse, error) {
	defer s.broker.drop(request.GetSocketTicket())
	inst, err := s.instance(request.GetInstanceId())
	if err != nil {
		return nil, err
	}
	if inst.ward != nil {
		// Without the copy, a backend only lacks the cause of the stub's death.
		if socket, err := s.broker.duplicate(request.GetSocketTicket()); err == nil {
			inst.ward.Linked(socket)
		}
	}
	linkID, err := inst.ask(ctx, &controlpb.StubCommand{Command: &controlpb.StubCommand_AcceptLink{
		AcceptLink: &controlpb.AcceptLink{SocketTicket: request.GetSocketTicket(), BackendPid: callerPID(ctx)},
	}})
	if err != nil {
		return nil, err
	}
	return &controlpb.OpenLinkResponse{LinkId: linkID, Model: inst.model.Proto(), StubPid: inst.pid}, nil
}

// PreparePlan validates a plan and has the stub number it. The stub outlives
// daemons, so its numbers never repeat on a link.
func (s *service) PreparePlan(ctx context.Context, request *controlpb.PreparePlanRequest) (*controlpb.PreparePlanResponse, error) {
	inst, err := s.instance(request.GetInstanceId())
	if err != nil {
		return nil, err
	}
	if _, err := inst.model.PlanFromProto(request.GetPlan()); err != nil {
		return nil, err
	}
	planID, err := inst.ask(ctx, &controlpb.StubCommand{Command: &controlpb.StubCommand_AddPlan{
		AddPlan: &controlpb.AddPlan{LinkId: request.GetLinkId(), Plan: request.GetPlan()},
	}})
	if err != nil {
		return nil, err
	}
	if planID > math.MaxUint32 {
		return nil, fault.New(codes.Internal, "the stub with pid %d gave plan id %d, the limit is %d", inst.pid, planID, uint32(math.MaxUint32))
	}
	return &controlpb.PreparePlanResponse{PlanId: uint32(planID)}, nil
}
