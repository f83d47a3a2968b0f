package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/python"
)

// DefaultPython returns the interpreter of models that name none.
func DefaultPython() string { return cmp.Or(os.Getenv("TENSORDUCT_PYTHON"), "python3") }

// pythonRuntime has the embedded Python code, and the packed environments that are in use.
type pythonRuntime struct {
	interpreter string
	code        *bundle

	mu       sync.Mutex
	archives map[stamp]*archive
}

// archive is a packed environment. Models share an archive until the archive's file changes.
type archive struct {
	bundle
	stamp stamp
	users int      // guarded by pythonRuntime.mu
	saved *os.File // a copy to unpack from, whatever becomes of the file; guarded by the bundle's lock
}

// interpreter is the Python of one load of a model.
type interpreter struct {
	runtime     *pythonRuntime
	environment string   // EXECUTION_ENV_PATH, or "" for the daemon's own
	archive     *archive // nil unless the environment is a file
}

func newPythonRuntime(interpreter string) *pythonRuntime {
	unpack := func(dir string) error { return os.CopyFS(dir, python.Files) }
	return &pythonRuntime{interpreter: interpreter, code: &bundle{prefix: "tensorduct-python-", unpack: unpack}, archives: map[stamp]*archive{}}
}

func (r *pythonRuntime) close() { r.code.close() }

// interpreterFor returns the model's own Python, or else the daemon's, to be released.
// The end of ctx stops any unpacking.
func (r *pythonRuntime) interpreterFor(ctx context.Context, model *repository.Model) *interpreter {
	i := &interpreter{runtime: r, environment: model.Environment()}
	info, err := os.Stat(i.environment)
	if err != nil || info.IsDir() {
		return i
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	i.archive = r.archives[stampOf(info)]
	if i.archive == nil {
		a := &archive{stamp: stampOf(info)}
		a.prefix, a.unpack = "tensorduct-env-", func(dir string) error { return a.extract(ctx, i.environment, dir) }
		i.archive, r.archives[a.stamp] = a, a
	}
	i.archive.users++
	return i
}

// release removes the unpacked environment, unless another model uses the environment.
func (i *interpreter) release() {
	a, r := i.archive, i.runtime
	if a == nil {
		return
	}
	r.mu.Lock()
	a.users--
	unused := a.users == 0
	if unused {
		delete(r.archives, a.stamp)
	}
	r.mu.Unlock()
	if unused {
		a.close()
		_ = a.saved.Close() // saved is nil if the archive was never unpacked
	}
}

func (a *archive) extract(ctx context.Context, path, dir string) (err error) {
	if a.saved == nil {
		a.saved, err = saveCopy(path)
		if err != nil {
			return fmt.Errorf("reading EXECUTION_ENV_PATH %q: %w", path, err)
		}
	}
	// By a name, since tar does not look for the compression of its standard input.
	tar := exec.CommandContext(ctx, "tar", "-xf", "/proc/self/fd/3", "-C", dir)
	tar.ExtraFiles = []*os.File{a.saved}
	if output, err := tar.CombinedOutput(); err != nil {
		return fmt.Errorf("unpacking EXECUTION_ENV_PATH %q: %w: %.500s", path, err, output)
	}
	return nil
}

func saveCopy(path string) (*os.File, error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	saved, err := namelessFile()
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(saved, source); err != nil {
		_ = saved.Close()
		return nil, err
	}
	return saved, nil
}

// command runs the embedded launcher. The files that the launcher needs stay until cleanup is run.
func (i *interpreter) command(cleanup *cleanups, args ...string) (*exec.Cmd, error) {
	program, env, err := i.locate(cleanup)
	if err != nil {
		return nil, err
	}
	code, done, err := i.runtime.code.use()
	if err != nil {
		return nil, err
	}
	cleanup.add(done)
	cmd := exec.Command(program, append([]string{"-u", filepath.Join(code, "scripts/_tensorduct_launcher/run.py")}, args...)...)
	cmd.Env = append(os.Environ(), env...)
	return cmd, nil
}

// locate returns the program, and what its environment adds to the daemon's.
func (i *interpreter) locate(cleanup *cleanups) (program string, env []string, err error) {
	if i.environment == "" {
		program, err = exec.LookPath(i.runtime.interpreter)
		if err != nil {
			return "", nil, fmt.Errorf("--python: %w", err)
		}
		return program, nil, nil
	}
	root, err := i.root(cleanup)
	if err != nil {
		return "", nil, err
	}
	program, err = exec.LookPath(filepath.Join(root, "bin", "python"))
	if err != nil {
		return "", nil, fmt.Errorf("EXECUTION_ENV_PATH %q has no bin/python at its top that can run", i.environment)
	}
	for name, dir := range map[string]string{"PATH": "bin", "LD_LIBRARY_PATH": "lib"} {
		env = append(env, strings.TrimSuffix(name+"="+filepath.Join(root, dir)+":"+os.Getenv(name), ":"))
	}
	return program, env, nil
}

func (i *interpreter) root(cleanup *cleanups) (string, error) {
	if i.archive == nil {
		return filepath.Abs(i.environment)
	}
	dir, done, err := i.archive.use()
	if err == nil {
		cleanup.add(done)
	}
	return dir, err
}
