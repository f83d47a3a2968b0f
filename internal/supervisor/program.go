package supervisor

import (
	"context"
	"os/exec"
	"sync/atomic"

	"github.com/tensorduct/tensorduct/internal/janitor"
	"github.com/tensorduct/tensorduct/internal/repository"
)

var hiresJanitors atomic.Bool

// HireJanitors is for a process that nobody cleans up after. From then on, even if the process is
// killed, its supervisors leave no temporary folder, and no child of a model.
func HireJanitors() { hiresJanitors.Store(true) }

func guardFolder(path string) janitor.Dismiss {
	if !hiresJanitors.Load() {
		return func() {}
	}
	return janitor.GuardFolder(path)
}

func guardGroup(group int) janitor.Dismiss {
	if !hiresJanitors.Load() {
		return func() {}
	}
	return janitor.GuardGroup(group)
}

// Add loads a model that need be in no repository, and returns the model's name once every instance is up.
// A load that has begun goes on after ctx ends.
func (s *Supervisor) Add(ctx context.Context, model *repository.Model) (name string, err error) {
	if err := s.load(ctx, model, func() error { return s.replace(ctx, model, byName, nil) }); err != nil {
		return "", err
	}
	return model.Name, nil
}

func (v *Version) programCommand(cleanup *cleanups) (*exec.Cmd, error) {
	program := v.Model.Program
	if program.PythonFile != "" {
		python := &interpreter{runtime: v.supervisor.runtime}
		return python.command(cleanup, "function", program.PythonFile, program.Function)
	}
	cmd := exec.Command(program.Command[0], program.Command[1:]...)
	cmd.ExtraFiles = program.Files
	return cmd, nil
}

// adoptName gives a program's model the name that its first instance declares. The caller holds s.mu.
// Such a model is its supervisor's only model, and is loaded once.
func (s *Supervisor) adoptName(g *generation, declared string) {
	model := g.model
	if model.Program == nil || g.named {
		return
	}
	slot := s.slot(model.Name)
	delete(s.slots, model.Name)
	s.slots[declared] = slot
	model.Name, model.Config.Name, g.named = declared, declared, true
}
