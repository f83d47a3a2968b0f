package supervisor

import (
	"slices"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// refreshSteps loads again, innermost first, the loaded steps of an ensemble whose
// directories have changed, and the ensembles around those steps. found reports whether any
// step was loaded. reloaded has the same answer for each model that has been visited.
func (s *Supervisor) refreshSteps(ensemble *repository.Model, reloaded map[string]bool) (found bool, err error) {
	for _, step := range stepsOf(ensemble) {
		name := step.GetModelName()
		if _, visited := reloaded[name]; !visited {
			reloaded[name] = false
			reloaded[name], err = s.refresh(name, reloaded)
			if err != nil {
				return false, err
			}
		}
		found = found || reloaded[name]
	}
	return found, nil
}

// refresh leaves alone a model that is in no repository, or whose config came from a client.
func (s *Supervisor) refresh(name string, reloaded map[string]bool) (bool, error) {
	var serving *generation
	var how origin
	s.mu.Lock()
	if slot := s.slots[name]; slot != nil && slot.current != nil {
		serving, how = slot.current, slot.origin
	}
	s.mu.Unlock()
	if how == overridden {
		return s.refreshSteps(serving.model, reloaded)
	}
	model, _ := repository.Find(s.Repositories, name, s.Host, repository.Override{})
	if model == nil {
		return false, nil
	}
	hasNewSteps, err := s.refreshSteps(model, reloaded)
	if err != nil || serving == nil {
		return hasNewSteps, err // the ensemble's own load starts the step
	}
	if !hasNewSteps && model.Dir == serving.model.Dir && slices.Equal(listFiles(serving.model), serving.listing) {
		return false, nil
	}
	return true, s.replace(s.alive, model, how, func(current *generation) bool { return current == serving })
}
