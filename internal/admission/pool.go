// Package admission decides which of the front door's requests may take memory, which
// wait, and which clients lose what they hold because they have stopped moving.
//
// A [Pool] shares out one resource, and a request holds a [Ticket] for each pool.
// A [Watch] follows each [Client] while the door waits for the network.
package admission

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
)

// A share is a multiple of what stays free. So one model gets three quarters of an empty
// pool, the next model three quarters of the rest, and something is always left.
const (
	modelShare      = 3
	connectionShare = 2 // for one connection's requests to one model
)

// Rules are a pool's limits.
type Rules struct {
	// Name says what the pool holds, in errors.
	Name string
	// Limit is the pool's size. Zero means no limit.
	Limit int64
	// LeastShare is what a model or a connection may hold, however little stays free.
	LeastShare int64
	// Oversize lets one ticket at a time stand outside the limit, if waiting for the
	// other requests to its model cannot make room for it.
	Oversize bool
	// Patience ends a wait during which nothing ahead has finished. Zero means never.
	Patience time.Duration
}

// Pool shares out an amount among models and connections. It is safe for concurrent use.
type Pool struct {
	rules Rules

	mu       sync.Mutex
	held     int64 // by all tickets but the oversize one
	oversize *Ticket
	models   map[string]*account
	lanes    map[laneKey]*lane
	queues   map[*account]struct{} // the accounts that have waiters
	joined   uint64                // tickets so far
	progress time.Time             // of the last release while any ticket waited
}

// account is one model's part of a pool.
type account struct {
	held     int64
	tickets  []*Ticket
	waiters  []*Ticket
	progress time.Time
}

// lane is one connection's part of an account.
type lane struct {
	held    int64
	tickets int
}

type laneKey struct {
	connection Connection
	model      string
}

// NewPool returns an empty pool.
func NewPool(rules Rules) *Pool {
	if rules.Limit == 0 {
		rules.Limit = math.MaxInt64 / (2 * modelShare)
	}
	return &Pool{rules: rules, models: map[string]*account{}, lanes: map[laneKey]*lane{}, queues: map[*account]struct{}{}}
}

// Limit returns the pool's size.
func (p *Pool) Limit() int64 { return p.rules.Limit }

// Requests returns how many of a model's requests hold a part of the pool, or wait for one.
func (p *Pool) Requests(model string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a := p.models[model]; a != nil {
		return len(a.tickets)
	}
	return 0
}

func (p *Pool) join(t *Ticket) {
	if t.account != nil {
		return
	}
	key := laneKey{t.client.connection, t.model}
	t.account, t.lane = p.models[t.model], p.lanes[key]
	if t.account == nil {
		t.account = &account{}
		p.models[t.model] = t.account
	}
	if t.lane == nil {
		t.lane = new(lane)
		p.lanes[key] = t.lane
	}
	p.joined++
	t.age, t.index = p.joined, len(t.account.tickets)
	t.account.tickets = append(t.account.tickets, t)
	t.lane.tickets++
}

func (p *Pool) leave(t *Ticket) {
	a := t.account
	if t.held > 0 && len(p.queues) > 0 {
		p.progress = time.Now()
		a.progress = p.progress
	}
	p.resize(t, 0)
	if p.oversize == t {
		p.oversize = nil
	}
	last := len(a.tickets) - 1
	a.tickets[t.index] = a.tickets[last]
	a.tickets[t.index].index = t.index
	a.tickets = slices.Delete(a.tickets, last, last+1)
	if last == 0 {
		delete(p.models, t.model)
	}
	t.lane.tickets--
	if t.lane.tickets == 0 {
		delete(p.lanes, laneKey{t.client.connection, t.model})
	}
	t.account, t.lane = nil, nil
}

func (p *Pool) resize(t *Ticket, held int64) {
	if t != p.oversize {
		more := held - t.held
		p.held += more
		t.account.held += more
		t.lane.held += more
	}
	t.held = held
}

// fits reports whether a ticket's model and connection may have so much more.
func (p *Pool) fits(t *Ticket, more int64) bool {
	left := p.rules.Limit - p.held - more
	within := func(held, share int64) bool { return held+more <= max(share*left, p.rules.LeastShare) }
	switch {
	case left < 0:
		return false
	case t.account.held == 0 && more <= p.rules.Limit/2:
		return true
	}
	return within(t.account.held, modelShare) && (t.lane.tickets == 1 || t.lane.held == 0 || within(t.lane.held, connectionShare))
}

// growNow gives a ticket what it wants if that fits, and passes no waiter.
func (p *Pool) growNow(t *Ticket, want int64) bool {
	if want <= t.held {
		return true
	}
	if t == p.oversize || len(t.account.waiters) == 0 && p.fits(t, want-t.held) {
		p.resize(t, want)
		return true
	}
	return false
}

// dispatch admits the waiters that can go on.
func (p *Pool) dispatch() {
	for a := range p.queues {
		for len(a.waiters) > 0 {
			t := slices.MinFunc(a.waiters, compareTurns)
			if !p.fits(t, t.want-t.held) {
				if !p.rules.Oversize || p.oversize != nil || a.waitsForItsModel() {
					break
				}
				p.resize(t, 0)
				p.oversize = t
			}
			p.resize(t, t.want)
			close(t.admitted)
			p.dequeue(t)
		}
	}
}

func (p *Pool) dequeue(t *Ticket) {
	a := t.account
	t.admitted = nil
	a.waiters = slices.DeleteFunc(a.waiters, func(other *Ticket) bool { return other == t })
	if len(a.waiters) == 0 {
		delete(p.queues, a)
	}
}

// grow waits until a ticket holds what it wants. It is called with the lock, and gives it up while it waits.
func (p *Pool) grow(ctx context.Context, t *Ticket, want int64) error {
	if p.growNow(t, want) {
		return nil
	}
	admitted := make(chan struct{})
	t.want, t.admitted = want, admitted
	t.account.waiters = append(t.account.waiters, t)
	p.queues[t.account] = struct{}{}
	p.dispatch()
	for since := time.Now(); t.admitted != nil; {
		if progress := p.progressFor(t); progress.After(since) {
			since = progress
		}
		left := p.rules.Patience - time.Since(since)
		err := fault.From(ctx.Err())
		if err == nil && p.rules.Patience > 0 && left <= 0 {
			err = fault.New(codes.Unavailable, "no room for the request's %d bytes: others hold the %d bytes of %s, and none has finished for %s; try again, or raise --budget",
				want, p.rules.Limit, p.rules.Name, p.rules.Patience)
		}
		if err != nil {
			p.dequeue(t)
			p.dispatch()
			return err
		}
		var expired <-chan time.Time
		if p.rules.Patience > 0 {
			expired = time.After(left)
		}
		p.mu.Unlock()
		select {
		case <-admitted:
		case <-ctx.Done():
		case <-expired:
		}
		p.mu.Lock()
	}
	return nil
}

// waitsForItsModel tells whether an account's waiters stand behind that model's own requests, or behind everyone's.
func (a *account) waitsForItsModel() bool {
	return slices.ContainsFunc(a.tickets, (*Ticket).willFinish)
}

// progressFor returns when a waiter's queue last moved. A stream that waits behind its own requests
// is only being held to their pace, and would gain nothing from a refusal.
func (p *Pool) progressFor(t *Ticket) time.Time {
	if slices.ContainsFunc(t.account.tickets, func(other *Ticket) bool { return other.client == t.client && other.held > 0 && other != t }) {
		return time.Now()
	}
	if t.account.waitsForItsModel() || p.oversize != nil && p.oversize.account == t.account {
		return t.account.progress
	}
	return p.progress
}

// demote takes back what slow senders have reserved and not yet filled. It is given the time that each has taken.
func (p *Pool) demote(senders map[*Client]time.Duration) {
	const brief, long = 200 * time.Millisecond, time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range p.models {
		for _, t := range a.tickets {
			took := senders[t.client]
			if t.phase != arriving || t.admitted != nil || took < brief || took < long && t.used > t.held/4 {
				continue
			}
			t.phase = lagging
			p.trim(t)
		}
	}
	p.dispatch()
}

// trim leaves a ticket what it has used, within the limit if that now fits.
func (p *Pool) trim(t *Ticket) {
	used := min(t.used, t.held)
	if t == p.oversize && p.fits(t, used) {
		p.oversize, t.held = nil, 0
	}
	p.resize(t, used)
}

// findObstacles adds the clients that hold what another client waits for.
func (p *Pool) findObstacles(obstacles map[*Client]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for queue := range p.queues {
		first := queue.waiters[0].client
		several := slices.ContainsFunc(queue.waiters, func(t *Ticket) bool { return t.client != first })
		ownModel := queue.waitsForItsModel()
		for _, a := range p.models {
			if ownModel && a != queue {
				continue
			}
			for _, t := range a.tickets {
				if t.held > 0 && (several || t.client != first) {
					obstacles[t.client] = true
				}
			}
		}
	}
}
