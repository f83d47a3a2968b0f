package supervisor

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
)

// Index lists the models that are or were loaded, by name.
func (s *Supervisor) Index() (entries []roster.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.slots)) {
		slot := s.slots[name]
		entry := roster.Entry{Name: name, Loaded: slot.current != nil}
		entry.State, entry.Reason = slot.idleState()
		if len(slot.versions) == 0 {
			entries = append(entries, entry)
		}
		for i, number := range slices.Backward(slot.versions) {
			entry.Version, entry.Restarts = number, slot.restarts[number]
			if entry.Loaded {
				entry.State, entry.Reason = roster.Ready, ""
				if outage := s.condition(slot.current.versions[i]).outage; outage != "" {
					entry.State, entry.Reason = roster.Unavailable, "it "+outage
				}
			}
			entries = append(entries, entry)
		}
	}
	return entries
}

// Available lists the directories of the repositories, loaded or not.
func (s *Supervisor) Available() ([]string, error) { return repository.Names(s.Repositories) }

// Hold returns a version of a model, or the newest version if number is empty. The version's
// processes outlast a reload or an unload until [Version.Release]. The error has the code
// NotFound, or Unavailable if the model is loading, has failed to load or is stopping.
func (s *Supervisor) Hold(name, number string) (*Version, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch slot := s.slots[name]; {
	case slot == nil:
		return nil, fault.New(codes.NotFound, "there is no model %.255q", name)
	case slot.current != nil && slot.current.stopping:
		return nil, errStopping
	case slot.current != nil && s.missingStep(slot.current.model) != "":
		return nil, fault.New(codes.Unavailable, "ensemble %q needs %s, which is not loaded", name, s.missingStep(slot.current.model))
	case slot.current != nil:
		if v := s.served(name, number); v != nil {
			v.generation.holds.Add(1)
			return v, nil
		}
		return nil, fault.New(codes.NotFound, "model %q has no version %.50q; it serves %q", name, number, slot.versions)
	case slot.phase == loading:
		return nil, fault.New(codes.Unavailable, "model %q is still loading", name)
	case slot.phase == unloaded:
		return nil, fault.New(codes.NotFound, "model %q is unloaded", name)
	default:
		return nil, fault.New(codes.Unavailable, "model %q failed to load: %.1000s", name, slot.failure)
	}
}

// HasLiveSequences reports whether any instance has a sequence that has neither ended nor expired.
func (s *Supervisor) HasLiveSequences() bool {
	s.mu.Lock()
	processes := slices.Collect(maps.Values(s.processes))
	s.mu.Unlock()
	return slices.ContainsFunc(processes, (*process).hasLiveSequences)
}
