package control

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// watcher is a backend's handle on a model, or a publisher.
type watcher struct {
	model    string
	title    string // of the instances that it last met, or else its model's name
	pid      int32
	counters *counters.Table // nil if it sent none
	account  *account        // likewise
	changed  chan struct{}
	unserved bool // its last event had no instance; service.mu guards this
}

// Watch sends a model's instances now and after every change.
func (s *service) Watch(request *controlpb.WatchRequest, stream controlpb.Control_WatchServer) error {
	w := &watcher{model: request.GetModel(), title: request.GetModel(), pid: callerPID(stream.Context()), changed: make(chan struct{}, 1)}
	if ticket := request.GetCountersTicket(); len(ticket) > 0 {
		var err error
		w.counters, err = s.claimCounters(ticket)
		if err != nil {
			return err
		}
		defer w.counters.Close()
	}
	if err := schema.CheckModelName(w.model); err != nil {
		return err
	}
	eventFor := s.eventFor
	if id := request.GetPublisherId(); id != 0 {
		eventFor = s.subscribersFor
		s.changeTopic(w.model, func(t *topic) { t.publishers[w] = id })
		defer s.changeTopic(w.model, func(t *topic) { delete(t.publishers, w) })
	} else {
		s.addWatcher(w)
		defer s.removeWatcher(w)
	}
	for {
		if err := stream.Send(eventFor(w)); err != nil {
			return err
		}
		select {
		case <-w.changed:
		case <-stream.Context().Done():
			return fault.From(stream.Context().Err())
		}
	}
}

func (s *service) addWatcher(w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[w] = struct{}{}
	if w.counters != nil {
		w.account = s.statistics.openAccount("", func() *controlpb.Statistics { return readHandle(w.counters) })
	}
}

func (s *service) removeWatcher(w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watchers, w)
	if w.account != nil {
		s.statistics.closeAccount(w.account, 0)
	}
}

func (s *service) eventFor(w *watcher) *controlpb.WatchEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	event, listed := new(controlpb.WatchEvent), s.instancesOf(w.model)
	if successors := s.successorsOf(listed); len(successors) > 0 {
		listed = successors
	}
	for _, inst := range listed {
		event.InstanceIds = append(event.InstanceIds, inst.id)
	}
	if len(listed) > 0 {
		s.entitle(w, listed[0].title)
	} else {
		event.RunningModels = s.describeRunning(w.model)
	}
	w.unserved = len(listed) == 0
	for _, inst := range s.instances {
		if inst.model.Scheduling.Sequences && !slices.Contains(listed, inst) && inst.isKinOf(w.title) {
			event.OtherInstanceIds = append(event.OtherInstanceIds, inst.id)
		}
	}
	return event
}

// successorsOf returns the instances that a reload has put in place of some that have sequences. A door's
// handle on the old load may hold sequences that wait for a seat, and those are to start in the new load.
func (s *service) successorsOf(listed []*instance) []*instance {
	if len(listed) == 0 || listed[0].ward == nil || !listed[0].model.Scheduling.Sequences {
		return nil
	}
	return s.instancesOf(listed[0].ward.Successor())
}

// describeRunning names the models that a caller may have meant. The caller holds s.mu.
func (s *service) describeRunning(wanted string) string {
	const mostBytes = 400
	running := map[string]bool{}
	for _, inst := range s.instances {
		if !inst.retired && inst.model.Name != wanted {
			running[inst.model.Name] = true
		}
	}
	if len(running) == 0 {
		return ""
	}
	names := slices.Sorted(maps.Keys(running))
	text := "the running models are " + strconv.Quote(names[0])
	for i, name := range names[1:] {
		if len(text)+len(name) > mostBytes {
			return fmt.Sprintf(`%s and %d more, which "tensorduct status" lists`, text, len(names)-1-i)
		}
		text += ", " + strconv.Quote(name)
	}
	return text
}

// entitle leaves what a handle has counted with the version that it was calling.
func (s *service) entitle(w *watcher, title string) {
	w.title = title
	if a := w.account; a != nil && a.title != title {
		s.statistics.closeAccount(a, 0)
		w.account = s.statistics.openAccount(title, a.read)
	}
}

// isKinOf reports whether callers of the version with a title may have sequences in this instance.
func (inst *instance) isKinOf(title string) bool {
	return inst.title == title || inst.ward != nil && inst.ward.Successor() == title
}

// announce tells watchers that an instance has come, gone, or changed its names from or to some.
// Handles of other names may link to an instance that has sequences, and handles with no instance
// hear of every model. The caller holds s.mu.
func (s *service) announce(inst *instance, names []string) {
	for w := range s.watchers {
		if slices.Contains(names, w.model) || w.unserved || inst.model.Scheduling.Sequences {
			signal(w.changed)
		}
	}
}
