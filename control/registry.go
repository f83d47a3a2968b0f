package control

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/custody"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// service implements the Control service. It stores nothing: all that it knows
// comes from open streams, which stubs and backends renew after a restart.
type service struct {
	controlpb.UnimplementedControlServer
	broker     broker
	health     *health.Server
	log        *slog.Logger
	supervisor custody.Supervisor // nil if there is none
	serving    context.Context
	settling   sync.WaitGroup // of instances that have left

	mu          sync.Mutex
	instances   map[uint64]*instance
	watchers    map[*watcher]struct{}
	listed      map[string]bool // the names that had instances at the last updateHealth
	statistics  statistics
	topics      map[string]*topic
	subscribers map[uint64]*instance
}

// Register lists an instance for as long as its stream lasts.
func (s *service) Register(stream controlpb.Control_RegisterServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	registration := first.GetRegistration()
	defer s.broker.drop(registration.GetCountersTicket())
	if registration.GetInstanceId() == 0 {
		return fault.New(codes.InvalidArgument, "the first message must be a registration with an instance id")
	}
	model, err := schema.FromProto(registration.GetModel())
	if err != nil {
		return err
	}
	table, err := s.claimCounters(registration.GetCountersTicket())
	if err != nil {
		return err
	}
	inst := newInstance(registration.GetInstanceId(), callerPID(stream.Context()), model, table)
	if model.Subscription != nil {
		defer table.Close()
		return s.subscribe(inst, stream)
	}
	err = s.admit(inst)
	if err == nil {
		err = s.add(inst)
	}
	if err != nil {
		table.Close()
		s.log.Warn("instance refused", "model", model.Name, "pid", inst.pid, "reason", err)
		return err
	}
	defer s.remove(inst)
	return inst.relay(stream, func() bool { return s.retire(inst) })
}

// admit lets the supervisor name a stub that it started.
func (s *service) admit(inst *instance) (err error) {
	if s.supervisor != nil {
		inst.ward, err = s.supervisor.Admit(int(inst.pid), inst.model.Name, inst.counters.File())
	}
	return fault.With(codes.InvalidArgument, err)
}

func (s *service) claimCounters(ticket []byte) (*counters.Table, error) {
	file, err := s.broker.claim(ticket)
	if err != nil {
		// It may be the ticket of the daemon before this one, so trying again can help.
		return nil, fault.New(codes.Unavailable, "counters segment: %w", err)
	}
	table, err := counters.Open(file)
	return table, fault.With(codes.InvalidArgument, err)
}

func (s *service) add(inst *instance) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.instances[inst.id] != nil {
		return fault.New(codes.Unavailable, "instance %016x is still registered", inst.id)
	}
	if inst.ward != nil {
		inst.names, inst.title = inst.ward.Names(), inst.ward.Title()
	}
	for _, name := range inst.names {
		if others := s.instancesOf(name); len(others) > 0 && !others[0].model.Interchangeable(inst.model) {
			return fault.New(codes.AlreadyExists,
				"model %q is already served, by pid %d, with other inputs, outputs or mode; all its instances must declare the same",
				name, others[0].pid)
		}
	}
	s.instances[inst.id] = inst
	inst.account = s.statistics.openAccount(inst.title, func() *controlpb.Statistics { return readStub(inst.counters) })
	s.changed(inst, true)
	s.log.Info("instance registered", "model", inst.model.Name, "pid", inst.pid)
	return nil
}

func (s *service) remove(inst *instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.instances, inst.id)
	if inst.retired {
		s.announce(inst, nil)
	} else {
		s.changed(inst, false)
	}
	s.settling.Go(func() { s.settle(inst) })
	s.log.Info("instance left", "model", inst.model.Name, "pid", inst.pid)
}

// retire takes an instance off the list, and reports whether handles may yet come for its sequences.
func (s *service) retire(inst *instance) (expected bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !inst.retired && s.instances[inst.id] == inst {
		inst.retired = true
		s.changed(inst, false)
	}
	return inst.ward == nil || inst.ward.Successor() != ""
}

func (s *service) changed(inst *instance, listed bool) {
	if inst.ward != nil {
		inst.ward.Listed(listed)
	} else if s.supervisor != nil {
		independent := func(other *instance) bool { return other.ward == nil }
		s.supervisor.Independent(inst.model.Name, slices.ContainsFunc(s.instancesOf(inst.model.Name), independent))
	}
	s.announce(inst, inst.names)
	s.updateHealth()
}

// relist takes in the supervisor's new names and readiness, all at once.
func (s *service) relist() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, inst := range s.instances {
		if inst.ward == nil {
			continue
		}
		if names := inst.ward.Names(); !slices.Equal(names, inst.names) {
			s.announce(inst, slices.Concat(inst.names, names))
			inst.names = names
		}
	}
	s.updateHealth()
}

// updateHealth looks at every model, since an ensemble's readiness follows that of its steps.
func (s *service) updateHealth() {
	healthy := map[string]bool{}
	for name := range s.listed {
		healthy[name] = false
	}
	s.listed = map[string]bool{}
	for _, inst := range s.instances {
		if inst.retired {
			continue
		}
		ready := inst.ward == nil || inst.ward.Ready()
		for _, name := range inst.names {
			s.listed[name] = true
			healthy[name] = healthy[name] || ready
		}
	}
	for name, passes := range healthy {
		state := healthpb.HealthCheckResponse_NOT_SERVING
		if passes {
			state = healthpb.HealthCheckResponse_SERVING
		}
		s.health.SetServingStatus(name, state)
	}
}

// instancesOf returns a model's instances in order of pid. The caller holds s.mu.
func (s *service) instancesOf(model string) []*instance {
	var found []*instance
	for _, inst := range s.instances {
		if slices.Contains(inst.names, model) && !inst.retired {
			found = append(found, inst)
		}
	}
	slices.SortFunc(found, func(a, b *instance) int { return cmp.Or(cmp.Compare(a.pid, b.pid), cmp.Compare(a.id, b.id)) })
	return found
}

// GetModel returns the metadata that a model's instances share.
func (s *service) GetModel(_ context.Context, request *controlpb.GetModelRequest) (*controlpb.Model, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.instancesOf(request.GetName())
	if len(found) == 0 {
		return nil, fault.New(codes.NotFound, "model %q has no running instance", request.GetName())
	}
	return found[0].model.Proto(), nil
}
