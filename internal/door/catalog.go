package door

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/door/stats"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

const sweepPeriod = 5 * time.Second

// catalog finds models, supervised or independent, and keeps a handle on each model that is used.
type catalog struct {
	socket     string
	supervisor Supervisor
	control    *control.Client
	stats      *stats.Registry
	alive      context.Context
	stop       context.CancelFunc
	keepers    sync.WaitGroup // each closes a model's handle in the end

	indexing sync.Mutex // so that readings of the counters are recorded in order

	mu     sync.Mutex
	models map[string]*model // by address
}

func newCatalog(socket string, supervisor Supervisor, registry *stats.Registry) (*catalog, error) {
	client, err := control.NewClient(socket)
	if err != nil {
		return nil, err
	}
	c := &catalog{socket: socket, supervisor: supervisor, control: client, stats: registry, models: map[string]*model{}}
	c.alive, c.stop = context.WithCancel(context.Background())
	return c, nil
}

func (c *catalog) close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.keepers.Wait()
	_ = c.control.Close() // Close fails only the second time
}

// find returns a model, to be released. An empty version means the newest.
func (c *catalog) find(ctx context.Context, name, version string) (*model, error) {
	supervised, err := c.supervisor.Hold(name, version)
	if err == nil {
		version := supervised.Describe()
		return c.use(name, version.Number, version.Address, supervised)
	}
	if fault.Code(err) != codes.NotFound || schema.CheckModelName(name) != nil {
		return nil, err
	}
	c.mu.Lock()
	m := c.models[name]
	c.mu.Unlock()
	if m == nil || m.supervised != nil || !m.linked() {
		// A supervised stub is listed under other names than the name that the stub declares.
		declared, _ := c.control.GetModel(ctx, &controlpb.GetModelRequest{Name: name})
		if declared.GetName() != name || c.supervises(name) {
			return nil, cmp.Or(fault.From(ended(ctx)), err)
		}
	}
	if version != "" && version != roster.IndependentVersion {
		return nil, fault.New(codes.NotFound, "model %q has no version %.50q; it serves %q", name, version, roster.IndependentVersion)
	}
	return c.use(name, roster.IndependentVersion, name, nil)
}

// openHandle returns the handle that earlier requests to a model have opened, or nil. The handle may be closed at any time.
func (c *catalog) openHandle(name, version string) *backend.Model {
	address := name
	if supervised, err := c.supervisor.Hold(name, version); err == nil {
		address = supervised.Describe().Address
		supervised.Release()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.models[address]; m != nil {
		return m.handle.Load()
	}
	return nil
}

func (c *catalog) supervises(name string) bool {
	v, err := c.supervisor.Hold(name, "")
	if err == nil {
		v.Release()
	}
	return err == nil
}

// use takes over the hold on a supervised version.
func (c *catalog) use(name, version, address string, supervised Version) (*model, error) {
	figures := c.stats.Of(name, version)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.alive.Err() != nil {
		if supervised != nil {
			supervised.Release()
		}
		return nil, ErrStopping
	}
	m := c.models[address]
	if m == nil {
		m = &model{name: name, version: version, address: address, socket: c.socket, supervised: supervised, stats: figures}
		m.opening = make(chan struct{}, 1)
		c.models[address] = m
		c.keepers.Go(func() { c.keep(m) })
	}
	m.users.Add(1)
	return m, nil
}

// keep closes a model's handle once the model has gone, and the model's users have finished.
func (c *catalog) keep(m *model) {
	c.awaitDeparture(m)
	c.mu.Lock()
	delete(c.models, m.address)
	c.mu.Unlock()
	m.users.Wait()
	if handle := m.handle.Load(); handle != nil {
		handle.Close()
	}
}

// awaitDeparture returns when a supervised model is told to stop, when an independent model
// is found to have no instance, or when the catalog closes.
func (c *catalog) awaitDeparture(m *model) {
	var stopped <-chan struct{}
	var sweep <-chan time.Time
	if m.supervised != nil {
		stopped = m.supervised.Life().Done()
	} else {
		sweep = time.Tick(sweepPeriod)
	}
	for {
		select {
		case <-stopped:
			return
		case <-c.alive.Done():
			return
		case <-sweep:
			if !m.linked() {
				return
			}
		}
	}
}

// index is [Door.Index].
func (c *catalog) index(ctx context.Context) ([]roster.Entry, *controlpb.StatusResponse, error) {
	c.indexing.Lock()
	defer c.indexing.Unlock()
	status, err := c.control.Status(ctx, new(controlpb.StatusRequest))
	entries := c.supervisor.Index()
	for _, m := range status.GetModels() {
		if name := m.GetModel().GetName(); len(m.GetAliases()) == 0 && !roster.IsAddress(name) {
			entries = slices.DeleteFunc(entries, func(e roster.Entry) bool { return e.Name == name && !e.Loaded })
			entries = append(entries, roster.Entry{Name: name, Version: roster.IndependentVersion, State: roster.Ready, Loaded: true})
		}
	}
	if err == nil {
		c.stats.Update(status)
	}
	slices.SortStableFunc(entries, func(a, b roster.Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries, status, fault.From(err)
}
