package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/tritonpb"
)

// Restarts are spaced from firstDelay, doubling, until a process has served for steadyTime.
const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 30 * time.Second
	steadyTime = 10 * time.Second
)

// Version is one version of a model, in one load of it.
type Version struct {
	Model   *repository.Model
	Number  string
	Address string                // a name to call it by, which no other load has
	Config  *tritonpb.ModelConfig // completed

	supervisor *Supervisor
	generation *generation
	file       string
	python     *interpreter  // if it is a Python model
	ensemble   *ensemble.Job // if it is an ensemble
	names      atomic.Pointer[[]string]
	listed     []*process // instances that take calls; Supervisor.mu guards them
}

var versionSuffix = regexp.MustCompile(`:\d+(@\d+)?$`)

// IsAddress reports whether a name has the form of a [Version.Address].
func IsAddress(name string) bool { return strings.Contains(versionSuffix.FindString(name), "@") }

// ModelOf returns the model's own name, given one with a version or an address.
func ModelOf(name string) string { return versionSuffix.ReplaceAllString(name, "") }

// Release ends a [Supervisor.Hold].
func (v *Version) Release() { v.generation.holds.Done() }

// Life ends when its processes are told to stop.
func (v *Version) Life() context.Context { return v.generation.life }

// job is what a Python process is to do: tensorduct/_triton/main.py reads it.
type job struct {
	Action        string              `json:"action"`
	Config        map[string]any      `json:"config"`
	Directory     string              `json:"directory"`
	Version       string              `json:"version"`
	File          string              `json:"file"`
	Instance      repository.Instance `json:"instance"`
	Verbose       bool                `json:"verbose"`
	StrictOutputs bool                `json:"strict_outputs"`
	DrainSeconds  float64             `json:"drain_seconds"`
	SoleVersions  []string            `json:"sole_versions"` // that mean this very process
}

// answer is what a Python or ensemble process may say about its job.
type answer struct {
	Loaded     bool            `json:"loaded"`
	HasIsReady bool            `json:"has_is_ready"`
	Config     json.RawMessage `json:"config"`
	Error      string          `json:"error"`
}

// prepare finds a version's interpreter and completes its config.
func (s *Supervisor) prepare(g *generation, number int64) (v *Version, err error) {
	ctx, model := g.life, g.model
	v = &Version{
		Model: model, Number: strconv.FormatInt(number, 10), Config: model.Config,
		supervisor: s, generation: g, file: model.File(number),
	}
	// Cut, so that it is a valid name however long the model's is.
	v.Address = fmt.Sprintf("%.50s:%d@%d", model.Name, number, g.number)
	v.names.Store(&[]string{v.Address})
	if model.Config.GetBackend() == repository.Executable {
		return v, nil
	} else if model.IsEnsemble() {
		g.calls.Store(true)
		return v, s.prepareEnsemble(ctx, v)
	}
	if v.python, err = s.runtime.interpreterFor(s.alive, model); err != nil {
		return nil, err
	} else if err := v.python.checkBasics(); err != nil {
		return nil, err
	}
	if s.AutoComplete {
		p, err := v.start("auto_complete", repository.Instance{Name: model.Name})
		if err != nil {
			return nil, err
		}
		defer context.AfterFunc(ctx, func() { p.kill("was stopped") })()
		if <-p.exited; p.answer.Config == nil {
			return nil, p.loadFailure()
		} else if v.Config, err = repository.Complete(v.Config, p.answer.Config); err != nil {
			return nil, err
		}
	}
	return v, repository.CheckTensors(v.Config)
}

func (v *Version) start(action string, instance repository.Instance) (*process, error) {
	file, number := v.file, v.Number
	cmd := exec.Command(file)
	if cmd.Env = os.Environ(); v.python != nil {
		cmd = v.python.command("run.py")
	} else if v.ensemble != nil {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		// This path leads to the running program even after an upgrade has replaced its file.
		cmd.Path, cmd.Args, cmd.Err = "/proc/self/exe", []string{self, ensemble.Command}, nil
	}
	cmd.Env = append(cmd.Env, "TENSORDUCT_SOCKET="+v.supervisor.Socket, "TENSORDUCT_INSTANCE_NAME="+instance.Name,
		"TENSORDUCT_INSTANCE_KIND="+instance.Kind, fmt.Sprint("TENSORDUCT_INSTANCE_DEVICE=", instance.Device))
	cmd.Env = append(cmd.Env, v.supervisor.Environment...)
	label := instance.Name
	if len(v.Model.Versions) > 1 {
		label += ":" + number
	}
	if v.ensemble != nil {
		return startProcess(v, label, cmd, v.ensemble)
	}
	var sole []string
	if len(v.Model.Instances()) == 1 {
		sole = []string{number}
		if v.Model.VersionNames()[0] == number {
			sole = append(sole, "")
		}
	}
	return startProcess(v, label, cmd, job{
		action, repository.Object(repository.WithDefaults(v.Config)), v.Model.Dir, number, file, instance,
		v.supervisor.Verbose, v.supervisor.StrictOutputs, v.supervisor.ExitTimeout.Seconds(), sole,
	})
}

// keep runs an instance until ctx ends. It sends the result of the first load, and
// gives up if that failed.
func (v *Version) keep(ctx context.Context, instance repository.Instance, loaded chan<- error) {
	for delay := firstDelay; ; delay = min(2*delay, maxDelay) {
		p, err := v.start("serve", instance)
		if err == nil {
			err = p.awaitLoad(ctx, instance)
		}
		if loaded != nil {
			if loaded <- err; err != nil {
				return
			}
			loaded = nil
		}
		if began := time.Now(); err == nil {
			if err = p.oversee(ctx); time.Since(began) > steadyTime {
				delay = firstDelay
			}
		}
		if ctx.Err() != nil {
			return
		} else if !v.supervisor.Restart {
			slog.Error("instance ended", "instance", instance.Name, "reason", err)
			return
		}
		slog.Error("instance ended", "instance", instance.Name, "reason", err, "restart_in", delay)
		select {
		case <-time.After(delay):
			v.supervisor.mu.Lock()
			v.supervisor.slot(v.Model.Name).restarts[v.Number]++
			v.supervisor.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}
