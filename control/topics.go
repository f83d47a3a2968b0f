package control

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// A subscriber is an instance, and a publisher a watcher, that is kept apart from those of
// the models. service.mu guards the topics.

// topic lasts while it has a publisher or a subscriber.
type topic struct {
	publishers  map[*watcher]uint64         // with their ids
	subscribers map[*instance]chan struct{} // with the signal that the publishers have changed
}

// changeTopic takes the lock, and tells a topic's members of the change.
func (s *service) changeTopic(name string, change func(*topic)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.topics[name]
	if t == nil {
		t = &topic{map[*watcher]uint64{}, map[*instance]chan struct{}{}}
		s.topics[name] = t
	}
	change(t)
	for w := range t.publishers {
		signal(w.changed)
	}
	for _, changed := range t.subscribers {
		signal(changed)
	}
	if len(t.publishers)+len(t.subscribers) == 0 {
		delete(s.topics, name)
	}
}

// signal never waits. The channel has room for one signal.
func signal(changed chan struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

// subscribe is Register for a subscriber.
func (s *service) subscribe(inst *instance, stream controlpb.Control_RegisterServer) (err error) {
	if depth := inst.model.Subscription.GetDepth(); depth < 1 || depth > wire.MaxDepth {
		return fault.New(codes.InvalidArgument, "a subscriber's depth is %d; it must be from 1 to %d", depth, wire.MaxDepth)
	}
	name, changed := inst.model.Name, make(chan struct{}, 1)
	s.changeTopic(name, func(t *topic) {
		if s.subscribers[inst.id] != nil {
			err = fault.New(codes.Unavailable, "subscriber %016x is still registered", inst.id)
			return
		}
		s.subscribers[inst.id], t.subscribers[inst] = inst, changed
	})
	if err != nil {
		return err
	}
	defer s.changeTopic(name, func(t *topic) {
		delete(s.subscribers, inst.id)
		delete(t.subscribers, inst)
	})
	go s.namePublishers(stream.Context(), inst, changed)
	return inst.relay(stream, func() bool { return false })
}

// namePublishers tells a subscriber of its topic's publishers, now and after every change.
func (s *service) namePublishers(ctx context.Context, inst *instance, changed <-chan struct{}) {
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
		publishers := new(controlpb.Publishers)
		s.mu.Lock()
		if t := s.topics[inst.model.Name]; t != nil {
			publishers.Ids = slices.Collect(maps.Values(t.publishers))
		}
		s.mu.Unlock()
		_, _ = inst.ask(ctx, &controlpb.StubCommand{Command: &controlpb.StubCommand_Publishers{Publishers: publishers}}) // it has no answer
	}
}

// subscribersFor takes the lock.
func (s *service) subscribersFor(w *watcher) *controlpb.WatchEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	event := &controlpb.WatchEvent{Topic: true}
	for inst := range s.topics[w.model].subscribers {
		event.InstanceIds = append(event.InstanceIds, inst.id)
		if inst.model.Subscription.GetDrops() {
			event.DroppingIds = append(event.DroppingIds, inst.id)
		}
	}
	return event
}

func (s *service) reportTopics() (reports []*controlpb.TopicStatus) {
	for _, name := range slices.Sorted(maps.Keys(s.topics)) {
		report := &controlpb.TopicStatus{Name: name}
		for w := range s.topics[name].publishers {
			report.Publishers = append(report.Publishers, &controlpb.BackendStatus{Model: name, Pid: w.pid, Counters: readCounters(w.counters)})
		}
		for inst := range s.topics[name].subscribers {
			report.Subscribers = append(report.Subscribers,
				&controlpb.SubscriberStatus{Pid: inst.pid, Subscription: inst.model.Subscription, Counters: readCounters(inst.counters)})
		}
		slices.SortFunc(report.Publishers, func(a, b *controlpb.BackendStatus) int { return cmp.Compare(a.GetPid(), b.GetPid()) })
		slices.SortFunc(report.Subscribers, func(a, b *controlpb.SubscriberStatus) int { return cmp.Compare(a.GetPid(), b.GetPid()) })
		reports = append(reports, report)
	}
	return reports
}
