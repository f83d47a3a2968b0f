package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// Check adds to each model's faults what is wrong with the model's tensors and Python environment.
func Check(ctx context.Context, models []*repository.Model, python string) {
	runtime := newPythonRuntime(python)
	defer runtime.close()
	for _, model := range models {
		if model.Config.GetBackend() != repository.Python || ctx.Err() != nil {
			continue
		}
		i := runtime.interpreterFor(ctx, model)
		defer i.release() // at the end, since a later model may have the same archive
		for _, err := range i.check(model) {
			model.Faults = append(model.Faults, strings.Split(err.Error(), "\n")...)
		}
	}
}

func (i *interpreter) check(model *repository.Model) (faults []error) {
	var files []string
	completes := false
	for _, version := range model.Versions {
		if info, err := os.Stat(model.File(version)); err != nil || !info.Mode().IsRegular() {
			continue // the file is among the faults, and to read a pipe would wait for ever
		}
		if source, err := os.ReadFile(model.File(version)); err == nil {
			files, completes = append(files, model.File(version)), completes || bytes.Contains(source, []byte("auto_complete_config"))
		}
	}
	if err := repository.CheckTensors(model.Config); err != nil && !completes {
		faults = append(faults, err)
	}
	if err := i.try(files); err != nil {
		faults = append(faults, err)
	}
	return faults
}

// try starts tensorduct's own Python code, and looks for the packages that the model's
// files import. No code of the model's runs.
func (i *interpreter) try(files []string) error {
	var cleanup cleanups
	defer cleanup.run()
	cmd, err := i.command(&cleanup, append([]string{"check"}, files...)...)
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	name, missing := cmp.Or(i.environment, cmd.Path), strings.TrimSpace(string(output))
	if err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, strings.TrimSpace(stderr.String()))
	} else if missing != "" {
		return fmt.Errorf("%s lacks the packages: %s", name, missing)
	}
	return nil
}
