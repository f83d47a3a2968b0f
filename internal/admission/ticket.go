package admission

import (
	"cmp"
	"context"
	"errors"
)

// phase is how far a request has come.
//
//	arriving -> lagging (its sender is slow) -> settled
//	arriving ---------------------------------> settled
type phase int

const (
	arriving phase = iota
	lagging        // it reserves nothing ahead, and nobody waits for it to finish
	settled        // the client has sent all of it
)

// Ticket is what one request holds of a pool, until [Ticket.Release]. It is for one
// goroutine at a time, and must not be copied once it is used.
type Ticket struct {
	pool   *Pool
	client *Client
	model  string

	// The pool's lock guards the rest. Only the ticket's own goroutine sets account.
	account  *account // nil until the ticket is used
	lane     *lane
	index    int // in the account's tickets
	age      uint64
	phase    phase
	held     int64
	used     int64         // what is held beyond this is reserved
	want     int64         // to hold, while it waits
	admitted chan struct{} // nil unless it waits
}

// Ticket returns an empty ticket, which costs nothing unless it is used.
func (p *Pool) Ticket(client *Client, model string) Ticket {
	return Ticket{pool: p, client: client, model: model}
}

// willFinish reports whether the ticket will make room in its model's share with no more help.
func (t *Ticket) willFinish() bool {
	return t.held > 0 && t.admitted == nil && t.phase != lagging && t != t.pool.oversize
}

// compareTurns puts first the requests that are partly in, then the connections that hold least, then the oldest.
func compareTurns(a, b *Ticket) int {
	rank := func(t *Ticket) int64 {
		if t.held > 0 {
			return -1
		}
		return t.lane.held
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.age, b.age))
}

func (t *Ticket) lock() *Pool {
	t.pool.mu.Lock()
	t.pool.join(t)
	return t.pool
}

// Reserve waits for room for an amount that is still to arrive, so that requests finish
// in turn and do not all stop half way. A slow sender loses its reservation.
func (t *Ticket) Reserve(ctx context.Context, amount int64) error {
	p := t.lock()
	defer p.mu.Unlock()
	if t.phase == lagging {
		return nil
	}
	return p.grow(ctx, t, t.used+amount)
}

// Use takes an amount from the reservation, or else waits for room.
func (t *Ticket) Use(ctx context.Context, amount int64) error {
	p := t.lock()
	defer p.mu.Unlock()
	t.used += amount
	return p.grow(ctx, t, t.used)
}

// TryUse takes an amount if that needs no wait.
func (t *Ticket) TryUse(amount int64) bool {
	p := t.lock()
	defer p.mu.Unlock()
	if !p.growNow(t, t.used+amount) {
		return false
	}
	t.used += amount
	return true
}

// Force counts an amount that is already in use, even past the limit.
func (t *Ticket) Force(amount int64) {
	p := t.lock()
	defer p.mu.Unlock()
	t.used += amount
	t.phase = settled
	p.resize(t, max(t.held, t.used))
}

// ErrFull is the refusal of [Ticket.Enter].
var ErrFull = errors.New("the pool is full")

// Enter takes one place in a pool of places. It waits while the model or the connection has its
// share. It refuses if all places are taken, or if the model's requests alone would take them all.
func (t *Ticket) Enter(ctx context.Context) error {
	p := t.lock()
	defer p.mu.Unlock()
	if p.held >= p.rules.Limit || int64(len(t.account.tickets)) > p.rules.Limit {
		return ErrFull
	}
	t.used, t.phase = 1, settled
	return p.grow(ctx, t, 1)
}

// Settle says that the whole request has arrived, and gives back what is reserved and not used.
func (t *Ticket) Settle() {
	if t.account == nil {
		return
	}
	p := t.lock()
	defer p.mu.Unlock()
	t.phase = settled
	p.trim(t)
	p.dispatch()
}

// Release gives everything back. The ticket can then be used again.
func (t *Ticket) Release() {
	if t.account == nil {
		return
	}
	p := t.lock()
	defer p.mu.Unlock()
	p.leave(t)
	t.used, t.phase = 0, arriving
	p.dispatch()
}
