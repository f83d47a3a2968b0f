package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/repository/configpb"
)

// Restarts are spaced from firstDelay, doubling, until a process has served for steadyTime.
const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 30 * time.Second
	steadyTime = 10 * time.Second
)

// version is one version of a model, ready to start.
type version struct {
	*Supervisor
	model  *repository.Model
	number int64
	names  []string
	config *configpb.ModelConfig
	python *interpreter // nil for an executable
	listed atomic.Int32 // instances that take calls
}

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
}

// answer is what a Python process may say before it exits.
type answer struct {
	Config json.RawMessage `json:"config"`
	Error  string          `json:"error"`
}

// prepare finds a version's interpreter and completes its config.
func (s *Supervisor) prepare(ctx context.Context, model *repository.Model, number int64) (v *version, err error) {
	v = &version{Supervisor: s, model: model, number: number, config: model.Config, names: []string{fmt.Sprintf("%s:%d", model.Name, number)}}
	if number == model.Versions[0] {
		v.names = append([]string{model.Name}, v.names...)
	}
	if model.Config.GetBackend() == repository.Executable {
		return v, nil
	}
	if v.python, err = s.runtime.interpreterFor(ctx, model); err != nil {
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
		} else if v.config, err = repository.Complete(v.config, p.answer.Config); err != nil {
			return nil, err
		}
	}
	return v, repository.CheckTensors(v.config)
}

func (v *version) start(action string, instance repository.Instance) (*process, error) {
	file, number := v.model.File(v.number), strconv.FormatInt(v.number, 10)
	cmd := exec.Command(file)
	if cmd.Env = os.Environ(); v.python != nil {
		cmd = v.python.command("run.py")
	}
	cmd.Env = append(cmd.Env, "TENSORDUCT_SOCKET="+v.Socket, "TENSORDUCT_INSTANCE_NAME="+instance.Name,
		"TENSORDUCT_INSTANCE_KIND="+instance.Kind, fmt.Sprint("TENSORDUCT_INSTANCE_DEVICE=", instance.Device))
	label := instance.Name
	if len(v.model.Versions) > 1 {
		label += ":" + number
	}
	return startProcess(v, label, cmd, job{
		action, repository.ForModel(v.config), v.model.Dir, number, file, instance, v.Verbose, v.StrictOutputs, v.ExitTimeout.Seconds(),
	})
}

// keep runs an instance until ctx ends. It sends the result of the first load, and
// gives up if that failed.
func (v *version) keep(ctx context.Context, instance repository.Instance, loaded chan<- error) {
	for delay := firstDelay; ; delay = min(2*delay, maxDelay) {
		p, err := v.start("serve", instance)
		if err == nil {
			err = p.awaitLoad(ctx)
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
		} else if !v.Restart {
			slog.Error("instance ended", "instance", instance.Name, "reason", err)
			return
		}
		slog.Error("instance ended", "instance", instance.Name, "reason", err, "restart_in", delay)
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
	}
}
