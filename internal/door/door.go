package door

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door/regions"
	"github.com/tensorduct/tensorduct/internal/door/stats"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/tracing"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
)

// Options are the daemon's flags that apply to requests.
type Options struct {
	MaxHTTPBytes     int64
	MaxRequests      int64         // inferences at once
	TransferTimeout  time.Duration // for a client to send one request, or take one reply
	AdmissionTimeout time.Duration // for a request to wait for memory while nothing ahead finishes
	AllowClientShm   bool
	RawOrder         tensor.ByteOrder
	Memory           settings.Daemon
	Latencies        stats.Latencies
	Tracer           *tracing.Tracer // nil for no traces
}

// Door is what all the requests to one daemon share, whichever protocol they came by.
// A Door is safe for concurrent use, and lasts until [Door.Close].
type Door struct {
	Options
	Regions *regions.Table  // the shared memory that clients have registered
	Stats   *stats.Registry // brought up to date by [Door.Index]

	limits
	supervisor   Supervisor
	models       *catalog
	connections  connections.Table
	requests     atomic.Int64  // under way, or waiting
	largeReplies atomic.Uint64 // released so far
	hadSequences atomic.Bool   // a request has named a sequence
	leaving      atomic.Bool
	draining     atomic.Bool
	stopping     chan struct{}
}

// New returns a door to the supervisor's models, and to any other models that the daemon at
// socket lists.
func New(socket string, supervisor Supervisor, options Options) (*Door, error) {
	registry := &stats.Registry{Latencies: options.Latencies}
	models, err := newCatalog(socket, supervisor, registry)
	if err != nil {
		return nil, err
	}
	return &Door{
		Options: options, Regions: regions.NewTable(options.AllowClientShm), Stats: registry,
		limits: newLimits(options), supervisor: supervisor, models: models, stopping: make(chan struct{}),
	}, nil
}

// Listen returns a listener whose connections count towards the door's limit on descriptors.
func (d *Door) Listen(tcp *net.TCPListener) *connections.Listener { return d.connections.Listen(tcp) }

// NotReady says why the daemon as a whole is not ready, or returns "".
func (d *Door) NotReady() string {
	if d.leaving.Load() {
		return "it is stopping"
	}
	return d.supervisor.NotReady()
}

// Index lists, by name, the models that are or were loaded and the independent models. Index
// also returns the daemon's status, and brings [Door.Stats] up to date. After an error the list
// still has the supervised models.
func (d *Door) Index(ctx context.Context) ([]roster.Entry, *controlpb.StatusResponse, error) {
	return d.models.index(ctx)
}

// Server carries one protocol's requests to a door.
type Server interface {
	// Dismiss asks the clients that are connected to go elsewhere, and refuses nothing. It may be repeated.
	Dismiss()
	// Abort closes the connections that are open, and cancels their requests.
	Abort()
	// Shutdown takes no more requests, and lets the requests under way finish until ctx ends.
	Shutdown(ctx context.Context)
}

// A door stops in three steps: [Door.GiveNotice], [Door.Drain] and [Door.Close]. Health and metrics
// are served until the last.

// dismissalPeriod is about how long a client may keep a connection that it has opened after [Door.GiveNotice].
const dismissalPeriod = 500 * time.Millisecond

// GiveNotice fails the daemon's readiness, and asks the servers' clients to go elsewhere, until [Door.Close].
// Every request is still served. A second GiveNotice does nothing.
func (d *Door) GiveNotice(servers ...Server) {
	if d.leaving.Swap(true) {
		return
	}
	dismiss := func() {
		for _, server := range servers {
			server.Dismiss()
		}
	}
	dismiss()
	// A client connects again at once, and its balancer may lead it back here until the balancer has caught up.
	go func() {
		for {
			select {
			case <-time.After(dismissalPeriod):
				dismiss()
			case <-d.models.alive.Done():
				return
			}
		}
	}()
}

// Stopping is closed once [Door.Drain] refuses every inference.
func (d *Door) Stopping() <-chan struct{} { return d.stopping }

// Drain refuses new inferences, except the further calls of live sequences. It gives those sequences
// and the requests under way the timeout, before it cancels the requests. Call Drain once.
func (d *Door) Drain(timeout time.Duration, servers ...Server) {
	const pause = 10 * time.Millisecond
	deadline := time.Now().Add(timeout)
	d.GiveNotice(servers...)
	d.draining.Store(true)
	for d.mayHaveSequences() && time.Now().Before(deadline) {
		time.Sleep(pause)
	}
	close(d.stopping)
	for ; d.requests.Load() > 0; time.Sleep(pause) {
		if !time.Now().Before(deadline) {
			for _, server := range servers {
				server.Abort()
			}
			return
		}
	}
}

// mayHaveSequences counts the requests under way too, since one may be a start that has no seat yet.
func (d *Door) mayHaveSequences() bool {
	return d.hadSequences.Load() && (d.requests.Load() > 0 || d.supervisor.HasLiveSequences())
}

// Close shuts the door's servers down, and lets go of all models and regions.
func (d *Door) Close(servers ...Server) {
	const lastBytes = 250 * time.Millisecond // an idle client may never answer a goodbye
	ctx, cancel := context.WithTimeout(context.Background(), lastBytes)
	defer cancel()
	var shutdowns sync.WaitGroup
	for _, server := range servers {
		shutdowns.Go(func() { server.Shutdown(ctx) })
	}
	shutdowns.Wait()
	d.models.close()
	d.Regions.Remove("")
	d.calm.Stop()
}
