// Package supervisor runs the models of repositories as processes, and keeps the processes running.
package supervisor

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/tensorduct/tensorduct/internal/modelmetrics"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/tracing"
)

// Options are the daemon's flags.
type Options struct {
	Socket          string
	Repositories    []string
	Host            repository.Host
	BackendConfig   []string // each BACKEND,KEY=VALUE or KEY=VALUE
	Explicit        bool     // models may be loaded and unloaded while the daemon runs
	Python          string
	Environment     []string        // added to every model's environment
	Output          io.Writer       // for what models print
	Tracer          *tracing.Tracer // nil for no traces
	AutoComplete    bool
	StrictOutputs   bool
	StrictReadiness bool
	ExitOnError     bool
	QuietFailures   bool // a failed load is not logged, since its error goes to the program's own user
	Restart         bool
	ExecuteTimeout  time.Duration // zero for none
	ExitTimeout     time.Duration
	PollInterval    time.Duration // how often the repositories are searched for changes; zero for never
}

// Supervisor implements [custody.Supervisor], and is safe for concurrent use.
type Supervisor struct {
	Options
	Metrics *modelmetrics.Store // the models' own

	initial []*repository.Model
	runtime *pythonRuntime
	relist  func()
	alive   context.Context // ends when the supervisor begins to stop
	stop    context.CancelFunc
	overdue chan struct{}  // closed the exit timeout after alive ends
	running sync.WaitGroup // added to under mu, and only while alive

	mu          sync.Mutex
	processes   map[int]*process // by process group
	slots       map[string]*slot // by model
	independent map[string]bool  // the models that have instances which the supervisor did not start
	generations int
	starting    int   // initial models that are still loading
	fatal       error // the failed load that ends Run
}

// New returns a supervisor that starts with some models. Nothing is loaded before [Supervisor.Run].
func New(models []*repository.Model, options Options) *Supervisor {
	s := &Supervisor{
		Options: options, Metrics: modelmetrics.New(), initial: models, starting: len(models),
		runtime: newPythonRuntime(options.Python), processes: map[int]*process{}, slots: map[string]*slot{},
		independent: map[string]bool{}, overdue: make(chan struct{}),
	}
	s.alive, s.stop = context.WithCancel(context.Background())
	for _, model := range models {
		s.slot(model.Name).phase = loading
	}
	return s
}

// Run loads the initial models, and serves until ctx ends or, with ExitOnError, an initial model
// fails to load. Run then calls drain, during which the models serve on and no model loads. Run
// returns once every process has ended. The exit timeout covers both drain and the processes' calls.
func (s *Supervisor) Run(ctx context.Context, drain func()) error {
	defer s.runtime.close()
	defer context.AfterFunc(ctx, s.stop)()
	if s.PollInterval > 0 {
		s.running.Go(s.follow)
	} else {
		for _, model := range s.initial {
			s.running.Go(func() { s.started(model.Name, s.replace(s.alive, model, byName, nil)) })
		}
	}
	<-s.alive.Done()
	time.AfterFunc(s.ExitTimeout, func() { close(s.overdue) })
	drain()
	s.retireAll()
	s.running.Wait()
	return s.fatal
}

// started records the result of an initial model's load.
func (s *Supervisor) started(name string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.starting--
	// A load that an unload has ended is no failure of the daemon's start.
	if err == nil || errors.Is(err, errUnloaded) || s.alive.Err() != nil {
		return
	}
	s.slot(name).missed = true
	if s.ExitOnError && !errors.Is(err, errSuperseded) {
		s.fatal = err
		s.stop()
	}
}

// Attach implements [custody.Supervisor].
func (s *Supervisor) Attach(relist func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.relist = relist
}

// announce tells the control channel that wards' names or readiness have changed. The caller holds no lock.
func (s *Supervisor) announce() {
	s.mu.Lock()
	relist := s.relist
	s.mu.Unlock()
	if relist != nil {
		relist()
	}
}
