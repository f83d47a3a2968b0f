package supervisor

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tensorduct/tensorduct/internal/ensemble"
	"github.com/tensorduct/tensorduct/internal/logging"
	"github.com/tensorduct/tensorduct/internal/repository"
)

// job is what a Python process is to do. scripts/_tensorduct_launcher/launch.py reads the job.
type job struct {
	Action        string              `json:"action"`
	Config        map[string]any      `json:"config"`
	Directory     string              `json:"directory"`
	SavedCode     string              `json:"saved_code"` // if not empty, the directory that has the model's modules
	Version       string              `json:"version"`
	File          string              `json:"file"`
	Instance      repository.Instance `json:"instance"`
	Verbose       bool                `json:"verbose"`
	StrictOutputs bool                `json:"strict_outputs"`
	DrainSeconds  float64             `json:"drain_seconds"`
	SoleVersions  []string            `json:"sole_versions"` // that mean this very process

	Runtime       string   `json:"runtime"`      // if not empty, File is for this one of tensorduct's own runtimes
	Package       string   `json:"package"`      // that Runtime needs
	BackendFile   string   `json:"backend_file"` // if not empty, the Python file to run in place of File
	BackendConfig []string `json:"backend_config"`
}

// answer is what a Python or ensemble process may say about its job.
type answer struct {
	Loaded     bool            `json:"loaded"`
	HasIsReady bool            `json:"has_is_ready"`
	Config     json.RawMessage `json:"config"`
	Error      string          `json:"error"`
}

// occasion is why a process is started.
type occasion int

const (
	toComplete occasion = iota // the model's config
	toServe
	toRestart
)

// source is where a process finds its model's files.
type source struct {
	dir       string
	savedCode string // as in [job]
}

func (v *Version) start(why occasion, instance repository.Instance) (*process, error) {
	cleanup := new(cleanups)
	cmd, work, err := v.command(why, instance, cleanup)
	if err != nil {
		cleanup.run()
		return nil, err
	}
	cmd.Env = append(cmd.Environ(), "TENSORDUCT_SOCKET="+v.supervisor.Socket, "TENSORDUCT_INSTANCE_NAME="+instance.Name,
		"TENSORDUCT_INSTANCE_KIND="+instance.Kind, fmt.Sprint("TENSORDUCT_INSTANCE_DEVICE=", instance.Device))
	cmd.Env = append(cmd.Env, v.supervisor.Environment...)
	label := instance.Name
	if len(v.Model.Versions) > 1 {
		label += ":" + v.Number
	}
	p, err := startProcess(v, label, cmd, work, cleanup.run)
	if err != nil {
		cleanup.run()
	}
	return p, err
}

// command returns the program to run, and the job to send to the program.
func (v *Version) command(why occasion, instance repository.Instance, cleanup *cleanups) (cmd *exec.Cmd, work any, err error) {
	if v.ensemble != nil {
		self, err := os.Executable()
		// This path leads to the running program even after an upgrade has replaced its file.
		return &exec.Cmd{Path: "/proc/self/exe", Args: []string{self, ensemble.Command}}, v.ensemble, err
	}
	if v.Model.Program != nil {
		cmd, err = v.programCommand(cleanup)
		return cmd, nil, err
	}
	from := source{dir: v.Model.Dir}
	if why == toRestart {
		from, err = v.sourceForRestart(cleanup)
		if err != nil {
			return nil, nil, err
		}
	}
	if v.python == nil {
		return exec.Command(filepath.Join(from.dir, v.file)), nil, nil
	}
	cmd, err = v.python.command(cleanup)
	return cmd, v.job(why, instance, from), err
}

func (v *Version) job(why occasion, instance repository.Instance, from source) job {
	s := v.supervisor
	j := job{
		Action: "serve", Config: repository.Object(repository.WithDefaults(v.Config)),
		Directory: from.dir, SavedCode: from.savedCode, Version: v.Number, File: filepath.Join(from.dir, v.file),
		Instance: instance, Verbose: logging.Current().Verbose > 0, StrictOutputs: s.StrictOutputs, DrainSeconds: s.ExitTimeout.Seconds(),
		Runtime: v.Model.Runtime(), Package: v.Model.Package(), BackendFile: v.Model.BackendFile, BackendConfig: s.BackendConfig,
	}
	if why == toComplete {
		j.Action = "auto_complete"
	}
	if len(v.Model.Instances()) == 1 {
		j.SoleVersions = []string{v.Number}
		if v.Model.VersionNames()[0] == v.Number {
			j.SoleVersions = append(j.SoleVersions, "")
		}
	}
	return j
}
