package backend

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/poll"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/reuse"
	"github.com/tensorduct/tensorduct/internal/schema"
	seq "github.com/tensorduct/tensorduct/internal/sequence"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/tensor"
)

// patience is how long a slow or stopped peer may hold up work that another
// instance could take.
const patience = 100 * time.Millisecond

// Model is a handle on all instances of one model. It keeps a link to each, and
// follows them as they and the daemon come and go. It is safe for concurrent
// use, and meant to be kept.
type Model struct {
	name      string
	waitLimit time.Duration
	features  wire.Features // that its links offer
	control   *control.Client
	endpoint  *link.Endpoint
	pool      *pool.Pool // one for all instances, so that the choice can follow the writing

	alive      context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	closeOnce  sync.Once
	cleanups   []func()
	requests   reuse.Cache[request]

	mu       sync.Mutex         // the endpoint's; guards what follows, every conn and every call
	conns    []*conn            // that take calls
	linked   map[*conn]struct{} // all that have not ended
	listed   map[uint64]bool    // instances that the daemon lists; nil while it is away
	others   []uint64           // of those, the ones that are listed only for their sequences
	keepers  map[uint64]bool    // instances that a goroutine keeps a link to
	opening  int                // links being opened
	watchErr error              // why the daemon's list last broke off
	linkErr  error              // why the last link failed to open
	lossErr  error              // why the last link ended
	schema   *schema.Model      // of the newest link
	changed  chan struct{}      // closed when a blocked call might go ahead; nil if none is
	closed   bool

	runningModels string // the daemon's words for the other models, while this model has no instance

	line       line
	sequences  sequences
	unfinished list.List // of calls, if the model preserves ordering
	lastResort *conn     // the last instance, which drains, and takes the calls that were already waiting
	callsMade  uint64
	latestSent uint64 // the order of the youngest call that has left the line
	reviewDue  bool

	calls         reuse.Stack[call] // each with a waiter of this handle's poller
	spareResponse *response
	deferred      []*call       // whose contexts nothing watches yet
	fillTime      poll.Forecast // from NewRequest to sending
}

// Metadata is what a model declares.
type Metadata struct {
	Name            string
	Inputs, Outputs []tensor.Spec
	// Decoupled models give each call any number of responses. Read them with [Call.Next].
	Decoupled bool
}

// Open returns a handle on a model. It waits for the daemon and for an instance
// of the model, until ctx ends or, if ctx has no deadline, for 30 seconds
// ([WithWaitLimit]). ctx has no effect once Open has returned.
func Open(ctx context.Context, name string, opts ...Option) (*Model, error) {
	o := options{
		Settings: settings.Default(),
		features: wire.FeatureUrge | wire.FeatureExpect | wire.FeatureBell | wire.FeatureQueue | wire.FeatureQuietReleases,
		cleanups: new([]func()),
	}
	for _, opt := range opts {
		opt(&o)
	}
	if err := schema.CheckModelName(name); err != nil {
		return nil, err
	}
	m := &Model{name: name, waitLimit: o.WaitLimit, features: o.features, keepers: map[uint64]bool{}, linked: map[*conn]struct{}{}}
	m.sequences = sequences{byID: map[seq.ID]*sequence{}, due: map[*sequence]struct{}{}}
	var err error
	m.control, err = control.NewClient(o.Socket)
	if err != nil {
		return nil, err
	}
	m.endpoint, err = link.NewEndpoint("backend", o.Settings, &m.mu, m.watchDeferred)
	if err != nil {
		return nil, errors.Join(err, m.control.Close())
	}
	m.pool = m.endpoint.Memory.NewInputPool()
	m.alive, m.stop = context.WithCancel(context.Background())
	m.background.Go(m.watchInstances)

	// Give every instance a moment to link, so that the first call has a choice.
	var firstLink time.Time
	m.mu.Lock()
	err = m.await(ctx, func() (bool, error) {
		if fault.Code(m.watchErr) == codes.PermissionDenied {
			return false, m.watchErr
		} else if firstLink.IsZero() && len(m.conns) > 0 {
			firstLink = time.Now()
		}
		return !firstLink.IsZero() && (m.opening == 0 || time.Since(firstLink) >= patience), nil
	})
	m.mu.Unlock()
	if err != nil && firstLink.IsZero() {
		m.Close()
		return nil, err
	}
	m.cleanups = *o.cleanups
	return m, nil
}

// Metadata returns what the model declared when it was last linked.
func (m *Model) Metadata() Metadata {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Metadata{m.name, schema.CloneSpecs(m.schema.Inputs.Specs), schema.CloneSpecs(m.schema.Outputs.Specs), m.schema.Decoupled}
}

// Ready reports whether the handle has a link to an instance, or is opening one.
func (m *Model) Ready() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.conns) > 0 || m.opening > 0
}

// Close fails the calls in flight and frees the handle's links and memory.
// Responses and kept tensors stay valid until they are released.
func (m *Model) Close() {
	m.closeOnce.Do(func() {
		m.mu.Lock()
		m.closed = true
		m.failWaiting()
		m.notify()
		m.mu.Unlock()
		m.stop()
		_ = m.control.Close() // it fails only the second time
		m.endpoint.Poller.Close(m.errClosed())
		m.background.Wait()
		m.pool.Close()
		m.endpoint.Close()
		for _, cleanup := range m.cleanups {
			cleanup()
		}
	})
}

func (m *Model) failWaiting() {
	for _, c := range m.waitingCalls() {
		if c.end == nil {
			m.endpoint.Table.Line.Cancelled.Add(1)
			c.leavePlace()
			c.detach(m.errClosed())
		}
	}
	m.publishWords()
}

func (m *Model) errGaveUp() error {
	return fault.New(codes.Unavailable, "gave up after %s: %w", m.waitLimit, m.obstacle())
}

func (m *Model) errClosed() error {
	return fault.New(codes.FailedPrecondition, "the handle on model %q is closed", m.name)
}

// notify makes every goroutine in await try again.
func (m *Model) notify() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// await calls try after every change until it succeeds or fails. The caller holds
// m.mu, which is unlocked between tries.
func (m *Model) await(ctx context.Context, try func() (done bool, err error)) error {
	// A pulse lets try act on the time that has passed.
	pulse := time.NewTicker(patience)
	defer pulse.Stop()
	_, hasDeadline := ctx.Deadline()
	for start := time.Now(); ; {
		if m.closed {
			return m.errClosed()
		} else if done, err := try(); done || err != nil {
			return err
		} else if err := ctx.Err(); err != nil {
			return fault.New(fault.Code(err), "%w: %w", err, m.obstacle())
		}
		if m.saturated() {
			start = time.Now() // the model is there, only busy
		} else if !hasDeadline && time.Since(start) >= m.waitLimit {
			return m.errGaveUp()
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.endpoint.Poller.Await(func() {
			select {
			case <-changed:
			case <-pulse.C:
			case <-ctx.Done():
			}
		})
	}
}

// saturated reports whether there are links, and as many calls as they can carry.
func (m *Model) saturated() bool {
	calls := m.waiting()
	for _, k := range m.conns {
		calls += k.inFlight
	}
	return len(m.conns) > 0 && calls >= wire.MaxCalls*len(m.conns)
}

// obstacle says what a call is waiting for.
func (m *Model) obstacle() error {
	unreachable := m.control.Unreachable()
	whyNone := cmp.Or(m.lossErr, m.linkErr) // a death says more than the failure to link again
	switch {
	case m.saturated():
		return fmt.Errorf("every instance of model %q has %d calls in flight", m.name, wire.MaxCalls)
	case unreachable != nil:
		return unreachable
	case m.listed == nil && m.watchErr != nil:
		return fmt.Errorf("the daemon does not list model %q: %w", m.name, m.watchErr)
	case m.listed == nil:
		return fmt.Errorf("the daemon has not answered about model %q", m.name)
	case len(m.listed) == len(m.others) && whyNone != nil:
		return fmt.Errorf("model %q has no running instance: %s", m.name, whyNone.Error())
	case len(m.listed) == len(m.others) && m.runningModels != "":
		return fmt.Errorf("model %q has no running instance; %s", m.name, m.runningModels)
	case len(m.listed) == len(m.others):
		return fmt.Errorf("model %q has no running instance", m.name)
	case m.linkErr != nil:
		return m.linkErr
	case m.lossErr != nil:
		return m.lossErr
	}
	return fmt.Errorf("no instance of model %q has answered", m.name)
}
