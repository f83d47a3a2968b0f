package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tensorduct/tensorduct/internal/repository"
)

// checker finds what loading would find, with none of the models' own code run.
type checker struct {
	options     Options
	independent []string
	models      map[string]*repository.Model
	doubts      map[*repository.Model]string // why a model's tensors may not be those of its config
	checked     map[*repository.Model]bool   // ensembles
}

// Check adds to each model's faults what would keep the model from loading, and to its warnings
// what cannot be known without a load. independent names the models that no repository has.
func Check(ctx context.Context, models []*repository.Model, options Options, independent []string) {
	c := &checker{
		options: options, independent: independent,
		models: map[string]*repository.Model{}, doubts: map[*repository.Model]string{}, checked: map[*repository.Model]bool{},
	}
	runtime := newPythonRuntime(options.Python)
	defer runtime.close()
	for _, model := range models {
		c.models[model.Name] = model
		switch backend := model.Config.GetBackend(); {
		case ctx.Err() != nil:
			return
		case backend == repository.Executable:
			c.doubts[model] = fmt.Sprintf("model %q is a program that declares its own tensors", model.Name)
		case model.RunsInPython():
			i := runtime.interpreterFor(ctx, model)
			defer i.release() // at the end, since a later model may have the same archive
			if model.Runtime() != "" {
				c.checkRuntime(model, i)
			} else {
				c.checkPython(model, i)
			}
		}
	}
	for _, model := range models {
		if model.IsEnsemble() {
			c.checkEnsemble(model)
		}
	}
}

func addFault(model *repository.Model, err error) {
	model.Faults = append(model.Faults, strings.Split(err.Error(), "\n")...)
}

func (c *checker) checkPython(model *repository.Model, i *interpreter) {
	var files []string
	for _, version := range model.Versions {
		// Any other file is among the faults, and to read a pipe would wait for ever.
		if info, err := os.Stat(model.Source(version)); err == nil && info.Mode().IsRegular() {
			files = append(files, model.Source(version))
		}
	}
	found, tryErr := i.try(slices.Compact(files))
	completes := c.options.AutoComplete && (found.Completes || tryErr != nil)
	if completes {
		c.doubts[model] = fmt.Sprintf("model %q completes its own config", model.Name)
	}
	err := repository.CheckTensors(model.Config)
	switch {
	case err != nil && !completes:
		addFault(model, err)
	case err != nil && tryErr == nil:
		model.Warnings = append(model.Warnings, "it loads only if its auto_complete_config mends this: "+strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	if tryErr != nil {
		addFault(model, tryErr)
	}
	if len(found.Missing) > 0 {
		addFault(model, fmt.Errorf("%s lacks the packages: %s", found.interpreter, strings.Join(found.Missing, " ")))
	}
	if len(found.Doubtful) > 0 {
		model.Warnings = append(model.Warnings, fmt.Sprintf("%s lacks packages that the model may import late, or from a path of its own: %s",
			found.interpreter, strings.Join(found.Doubtful, " ")))
	}
}

// findings is what scripts/_tensorduct_launcher/check.py says of a model's files.
type findings struct {
	Missing, Doubtful []string // packages
	Completes         bool     // the model may have an auto_complete_config
	interpreter       string
}

// try starts tensorduct's own Python code, which reads the model's files.
func (i *interpreter) try(files []string) (found findings, err error) {
	found.interpreter, err = i.ask(nil, &found, append([]string{"check"}, files...)...)
	return found, err
}

// ask runs the launcher with some input, and decodes the JSON that it prints. It returns the interpreter's name.
func (i *interpreter) ask(input []byte, result any, args ...string) (name string, err error) {
	var cleanup cleanups
	defer cleanup.run()
	cmd, err := i.command(&cleanup, args...)
	if err != nil {
		return "", err
	}
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	output, err := cmd.Output()
	name = cmp.Or(i.environment, cmd.Path)
	if err == nil {
		lines := bytes.Split(bytes.TrimSpace(output), []byte("\n")) // an interpreter's start-up files may print too
		err = json.Unmarshal(lines[len(lines)-1], result)
	}
	if err != nil {
		return name, fmt.Errorf("%s: %w: %s", name, err, strings.TrimSpace(stderr.String()))
	}
	return name, nil
}
