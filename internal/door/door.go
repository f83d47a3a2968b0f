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
	stopping     chan struct{}
}

// New returns a door to the supervisor's models, and to any other models that the daemon at
// socket lists.
func New(socket string, supervisor Supervisor, options Options) (*Door, error) {
	registry := new(stats.Registry)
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
func (d *Door) NotReady() string { return d.supervisor.NotReady() }

// Index lists, by name, the models that are or were loaded and the independent models. Index
// also returns the daemon's status, and brings [Door.Stats] up to date. After an error the list
// still has the supervised models.
func (d *Door) Index(ctx context.Context) ([]roster.Entry, *controlpb.StatusResponse, error) {
	return d.models.index(ctx)
}

// Stopping is closed once [Door.Close] has begun.
func (d *Door) Stopping() <-chan struct{} { return d.stopping }

// Server carries one protocol's requests to a door.
type Server interface {
	// Shutdown takes no more requests, and lets the requests under way finish until ctx ends.
	Shutdown(ctx context.Context)
}

// Close shuts the door's servers down, giving the requests under way the timeout, and then
// lets go of all models and regions.
func (d *Door) Close(timeout time.Duration, servers ...Server) {
	const lastBytes = 250 * time.Millisecond // an idle client may never answer a goodbye
	close(d.stopping)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	go func() {
		for d.requests.Load() > 0 && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		time.AfterFunc(lastBytes, cancel)
	}()
	var shutdowns sync.WaitGroup
	for _, server := range servers {
		shutdowns.Go(func() { server.Shutdown(ctx) })
	}
	shutdowns.Wait()
	d.models.close()
	d.Regions.Remove("")
	d.calm.Stop()
}
