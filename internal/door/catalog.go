package door

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/supervisor"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

const sweepPeriod = 5 * time.Second

// catalog finds models, supervised or independent, and keeps a handle on each that is used.
type catalog struct {
	stubs   *supervisor.Supervisor
	control *control.Client
	alive   context.Context
	stop    context.CancelFunc
	keepers sync.WaitGroup // each closes a model's handle in the end

	indexing sync.Mutex // so that readings of the counters are recorded in order

	mu     sync.Mutex
	models map[string]*model // by address
	stats  map[[2]string]*stats
}

func newCatalog(stubs *supervisor.Supervisor) (c *catalog, err error) {
	c = &catalog{stubs: stubs, models: map[string]*model{}, stats: map[[2]string]*stats{}}
	c.alive, c.stop = context.WithCancel(context.Background())
	c.control, err = control.NewClient(stubs.Socket)
	return c, err
}

func (c *catalog) close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.keepers.Wait()
	_ = c.control.Close() // it fails only the second time
}

// find returns a model, to be released. An empty version means the newest.
func (c *catalog) find(ctx context.Context, name, version string) (*model, error) {
	supervised, err := c.stubs.Hold(name, version)
	if err == nil {
		return c.use(name, supervised.Number, supervised.Address, supervised)
	} else if fault.Code(err) != codes.NotFound || schema.CheckModelName(name) != nil {
		return nil, err
	}
	c.mu.Lock()
	m := c.models[name]
	c.mu.Unlock()
	if m == nil || m.supervised != nil || !m.linked() {
		// A supervised stub is listed under other names than it declares.
		if declared, _ := c.control.GetModel(ctx, &controlpb.GetModelRequest{Name: name}); declared.GetName() != name || c.supervises(name) {
			return nil, cmp.Or(fault.From(ended(ctx)), err)
		}
	}
	if version != "" && version != supervisor.IndependentVersion {
		return nil, fault.New(codes.NotFound, "model %q has no version %.50q; it serves %q", name, version, supervisor.IndependentVersion)
	}
	return c.use(name, supervisor.IndependentVersion, name, nil)
}

func (c *catalog) supervises(name string) bool {
	v, err := c.stubs.Hold(name, "")
	if err == nil {
		v.Release()
	}
	return err == nil
}

// use takes over the hold on a supervised version.
func (c *catalog) use(name, version, address string, supervised *supervisor.Version) (*model, error) {
	stats := c.statsOf(name, version)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.alive.Err() != nil {
		if supervised != nil {
			supervised.Release()
		}
		return nil, fault.New(codes.Unavailable, "the daemon is stopping")
	}
	m := c.models[address]
	if m == nil {
		m = &model{name: name, version: version, address: address, socket: c.stubs.Socket, supervised: supervised, stats: stats}
		m.opening = make(chan struct{}, 1)
		c.models[address] = m
		c.keepers.Go(func() { c.keep(m) })
	}
	m.users.Add(1)
	return m, nil
}

// keep closes a model's handle once the model has gone, and its users have.
func (c *catalog) keep(m *model) {
	gone, sweep := (<-chan struct{})(nil), time.Tick(sweepPeriod)
	if m.supervised != nil {
		gone, sweep = m.supervised.Life().Done(), nil
	}
	for there := true; there; {
		select {
		case <-gone:
			there = false
		case <-c.alive.Done():
			there = false
		case <-sweep:
			there = m.linked()
		}
	}
	c.mu.Lock()
	delete(c.models, m.address)
	c.mu.Unlock()
	m.users.Wait()
	if handle := m.handle.Load(); handle != nil {
		handle.Close()
	}
}

// statsOf returns figures that outlast a reload.
func (c *catalog) statsOf(name, version string) *stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := [2]string{name, version}
	if c.stats[key] == nil {
		c.stats[key] = &stats{batches: map[int64]*batchStats{}}
	}
	return c.stats[key]
}

// index lists the models that are or were loaded, and the independent ones, by name.
// It brings their statistics up to date.
func (c *catalog) index(ctx context.Context) ([]supervisor.Entry, *controlpb.StatusResponse, error) {
	c.indexing.Lock()
	defer c.indexing.Unlock()
	status, err := c.control.Status(ctx, new(controlpb.StatusRequest))
	entries := c.stubs.Index()
	for _, m := range status.GetModels() {
		if name := m.GetModel().GetName(); len(m.GetAliases()) == 0 && !supervisor.IsAddress(name) {
			entries = slices.DeleteFunc(entries, func(e supervisor.Entry) bool { return e.Name == name && !e.Loaded })
			entries = append(entries, supervisor.Entry{Name: name, Version: supervisor.IndependentVersion, State: supervisor.Ready, Loaded: true})
		}
	}
	for _, entry := range entries {
		if err == nil && entry.Loaded {
			c.statsOf(entry.Name, entry.Version).recordInner(readInner(status, entry))
		}
	}
	slices.SortStableFunc(entries, func(a, b supervisor.Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries, status, fault.From(err)
}
