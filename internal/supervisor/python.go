package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/python"
)

// pythonRuntime is a temporary directory with the embedded Python code and any
// unpacked environments.
type pythonRuntime struct {
	interpreter  string
	unpack       sync.Once
	dir          string
	err          error
	interpreters sync.Map // of func() (*interpreter, error), by EXECUTION_ENV_PATH
}

type interpreter struct {
	path string
	env  []string
	code string // the directory of the embedded code

	checkBasics func() error // for the packages that tensorduct needs; it asks Python once
}

func (r *pythonRuntime) close() {
	if r.dir != "" {
		_ = os.RemoveAll(r.dir)
	}
}

// interpreterFor returns the model's own Python, or else the daemon's.
func (r *pythonRuntime) interpreterFor(ctx context.Context, model *repository.Model) (*interpreter, error) {
	r.unpack.Do(func() {
		if r.dir, r.err = os.MkdirTemp("", "tensorduct-python-"); r.err == nil {
			r.err = os.CopyFS(filepath.Join(r.dir, "code"), python.Files)
		}
	})
	if r.err != nil {
		return nil, r.err
	}
	find, _ := r.interpreters.LoadOrStore(model.Environment(), sync.OnceValues(func() (*interpreter, error) {
		return r.find(ctx, model.Environment())
	}))
	return find.(func() (*interpreter, error))()
}

func (r *pythonRuntime) find(ctx context.Context, environment string) (_ *interpreter, err error) {
	i := &interpreter{env: os.Environ(), code: filepath.Join(r.dir, "code")}
	i.checkBasics = sync.OnceValue(i.missingBasics)
	if environment == "" {
		if i.path, err = exec.LookPath(r.interpreter); err != nil {
			return nil, fmt.Errorf("--python: %w", err)
		}
		return i, nil
	}
	root, err := filepath.Abs(environment)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(root); err == nil && !info.IsDir() {
		archive := root
		if root, err = os.MkdirTemp(r.dir, "env"); err != nil {
			return nil, err
		} else if output, err := exec.CommandContext(ctx, "tar", "-xf", archive, "-C", root).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("unpacking EXECUTION_ENV_PATH %q: %w: %.500s", environment, err, output)
		}
	}
	if i.path, err = exec.LookPath(filepath.Join(root, "bin", "python")); err != nil {
		return nil, fmt.Errorf("EXECUTION_ENV_PATH %q has no bin/python at its top that can run", environment)
	}
	for name, dir := range map[string]string{"PATH": "bin", "LD_LIBRARY_PATH": "lib"} {
		i.env = append(i.env, strings.TrimSuffix(name+"="+filepath.Join(root, dir)+":"+os.Getenv(name), ":"))
	}
	return i, nil
}

// command runs one of the embedded scripts.
func (i *interpreter) command(script string, args ...string) *exec.Cmd {
	cmd := exec.Command(i.path, append([]string{"-u", filepath.Join(i.code, "scripts", script)}, args...)...)
	cmd.Env = slices.Clip(i.env)
	return cmd
}

// lacks returns the packages that tensorduct needs, and that the model files import,
// which this Python does not have. It runs no code of the model's.
func (i *interpreter) lacks(files ...string) ([]string, error) {
	var stderr bytes.Buffer
	cmd := i.command("missing.py", files...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", i.path, err, strings.TrimSpace(stderr.String()))
	}
	return strings.Fields(string(output)), nil
}

func (i *interpreter) missingBasics() error {
	missing, err := i.lacks()
	if len(missing) > 0 {
		return fmt.Errorf("%s lacks %s; run: %[1]s -m pip install %[3]s", i.path, strings.Join(missing, ", "), strings.Join(missing, " "))
	}
	return err
}

// Check adds to each model's faults those of its tensors and its Python environment.
func Check(ctx context.Context, models []*repository.Model, python string) {
	runtime := &pythonRuntime{interpreter: python}
	defer runtime.close()
	for _, model := range models {
		if model.Config.GetBackend() == repository.Python && ctx.Err() == nil {
			for _, err := range runtime.check(ctx, model) {
				model.Faults = append(model.Faults, strings.Split(err.Error(), "\n")...)
			}
		}
	}
}

func (r *pythonRuntime) check(ctx context.Context, model *repository.Model) (faults []error) {
	var files []string
	completes := false
	for _, version := range model.Versions {
		if source, err := os.ReadFile(model.File(version)); err == nil {
			files, completes = append(files, model.File(version)), completes || bytes.Contains(source, []byte("auto_complete_config"))
		}
	}
	if err := repository.CheckTensors(model.Config); err != nil && !completes {
		faults = append(faults, err)
	}
	i, err := r.interpreterFor(ctx, model)
	var missing []string
	if err == nil {
		missing, err = i.lacks(files...)
	}
	if err != nil {
		return append(faults, err)
	} else if len(missing) > 0 {
		return append(faults, fmt.Errorf("%s lacks the packages: %s", cmp.Or(model.Environment(), i.path), strings.Join(missing, " ")))
	}
	return faults
}
