// Package supervisor runs the models of repositories as processes, and keeps them running.
package supervisor

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/custody"
	"github.com/tensorduct/tensorduct/internal/modelmetrics"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
)

// Options are the daemon's flags.
type Options struct {
	Socket          string
	Repositories    []string
	GPUs            int
	Explicit        bool // models may be loaded and unloaded while it runs
	Python          string
	Environment     []string  // added to that of every model
	Output          io.Writer // for what models print
	Verbose         bool
	AutoComplete    bool
	StrictOutputs   bool
	StrictReadiness bool
	ExitOnError     bool
	Restart         bool
	ExecuteTimeout  time.Duration // zero for none
	ExitTimeout     time.Duration
}

// Supervisor implements [custody.Supervisor]. It is safe for concurrent use.
type Supervisor struct {
	Options
	Metrics *modelmetrics.Store // the models' own

	initial []*repository.Model
	runtime *pythonRuntime
	relist  func()
	alive   context.Context // ends when it begins to stop
	stop    context.CancelFunc
	overdue chan struct{}  // closed the exit timeout after that
	running sync.WaitGroup // added to under mu, and only while alive

	mu          sync.Mutex
	processes   map[int]*process // by process group
	slots       map[string]*slot // by model
	independent map[string]bool  // the models that have instances which it did not start
	generations int
	loading     int // of the initial models
}

// New returns a supervisor that starts with some models. Follow it with [Supervisor.Run].
func New(models []*repository.Model, options Options) *Supervisor {
	s := &Supervisor{
		Options: options, Metrics: modelmetrics.New(), initial: models, loading: len(models),
		runtime: newPythonRuntime(options.Python), processes: map[int]*process{}, slots: map[string]*slot{},
		independent: map[string]bool{}, overdue: make(chan struct{}),
	}
	s.alive, s.stop = context.WithCancel(context.Background())
	for _, model := range models {
		s.slot(model.Name).state = roster.Loading
	}
	return s
}

// Run loads the models, and serves them until ctx ends or, with ExitOnError, one
// fails to load. It calls stopping then, and returns once every process has ended.
func (s *Supervisor) Run(ctx context.Context, stopping func()) (failure error) {
	defer s.runtime.close()
	defer context.AfterFunc(ctx, s.stop)()
	for _, model := range s.initial {
		s.running.Go(func() {
			err := s.replace(s.alive, model, byName, nil)
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.loading--; err == nil || s.alive.Err() != nil {
				return
			}
			if s.slot(model.Name).missed = true; s.ExitOnError {
				failure = err
				s.stop()
			}
		})
	}
	<-s.alive.Done()
	stopping()
	s.retireAll()
	s.running.Wait()
	return failure
}

// Attach implements [custody.Supervisor].
func (s *Supervisor) Attach(relist func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.relist = relist
}

// announce tells the control channel that wards' names or readiness have changed. Call it with no lock held.
func (s *Supervisor) announce() {
	s.mu.Lock()
	relist := s.relist
	s.mu.Unlock()
	if relist != nil {
		relist()
	}
}

// Admit implements [custody.Supervisor]. A stub is known by its process group, so a
// wrapper script may start it.
func (s *Supervisor) Admit(pid int, model string, counters *os.File) (custody.Ward, error) {
	group, err := unix.Getpgid(pid)
	s.mu.Lock()
	p := s.processes[group]
	s.mu.Unlock()
	if err != nil || pid == 0 || p == nil {
		return nil, nil
	} else if want := p.version.Model.Name; model != want {
		return nil, fmt.Errorf("it declares the model %q, but its directory is %q", model, want)
	}
	return p, p.watchCounters(counters)
}
