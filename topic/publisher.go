package topic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tensorduct/tensorduct/internal/meet"
	"github.com/tensorduct/tensorduct/internal/pool"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/reuse"
	"github.com/tensorduct/tensorduct/internal/wire"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// droppingGrace is how long Publish waits for a subscriber that drops, which may be stopped.
const droppingGrace = time.Second

// Publisher sends messages to a topic's subscribers, and follows them as they and the daemon
// come and go. It is safe for concurrent use.
type Publisher struct {
	member
	id     uint64
	pool   *pool.Pool // one for all subscribers, who are lent the same blocks
	drafts reuse.Cache[draft]

	outlets   []*outlet
	listed    []uint64        // subscribers that the daemon lists
	keepers   map[uint64]bool // subscribers that a goroutine keeps a link to
	late      map[uint64]bool // those of the daemon's first list that have had no link yet; nil until that list has come
	dropping  []uint64        // those of the first list that drop
	graceOver bool
}

// Publish returns a publisher that is linked to the topic's present subscribers. It waits for the daemon and for them
// until ctx ends or, if ctx has no deadline, for 30 seconds ([WithWaitLimit]). After a second it goes on without a
// subscriber that drops. ctx has no effect once Publish has returned.
func Publish(ctx context.Context, name string, opts ...Option) (*Publisher, error) {
	p := &Publisher{id: meet.NewID(), keepers: map[uint64]bool{}}
	if err := p.open(name, newOptions(opts)); err != nil {
		return nil, err
	}
	p.pool = p.party.Endpoint.Memory.NewInputPool()
	p.background.Go(p.watch)
	if err := p.awaitStart(ctx, p.obstacle); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Publisher) obstacle() error {
	if p.late == nil {
		return fmt.Errorf("the daemon has not answered about topic %q", p.name)
	}
	for id := range p.late {
		if !p.graceOver || !slices.Contains(p.dropping, id) {
			return fmt.Errorf("a subscriber of topic %q has not answered", p.name)
		}
	}
	return nil
}

// timeGrace takes the lock.
func (p *Publisher) timeGrace() {
	select {
	case <-time.After(min(droppingGrace, p.waitLimit/2)):
	case <-p.alive.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.graceOver = true
	p.notify()
}

// Subscribers returns how many subscribers a message would go to now.
func (p *Publisher) Subscribers() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.outlets)
}

// Close sends what the publisher has kept for slow subscribers, and frees its links and memory. A Send
// that is waiting fails. The messages that subscribers have stay valid.
func (p *Publisher) Close() {
	p.closeOnce.Do(func() {
		p.mu.Lock()
		p.closed = true
		p.notify()
		outlets := p.outlets
		for _, o := range outlets {
			o.credit += len(o.unsent)
			o.deliver()
		}
		p.party.Endpoint.Poller.Await(func() { p.awaitFlush(outlets) })
		p.mu.Unlock()
		p.shut()
		p.pool.Close()
		p.party.Endpoint.Close()
	})
}

// awaitFlush waits for the subscribers that lose nothing, if their rings have had no room for all.
func (p *Publisher) awaitFlush(outlets []*outlet) {
	behind := func(o *outlet) bool { return !o.drops && !o.Flushed() }
	for start := time.Now(); slices.ContainsFunc(outlets, behind) && time.Since(start) < p.waitLimit; {
		time.Sleep(time.Millisecond)
	}
}

func (p *Publisher) watch() {
	for pace := retry.Start(); pace.Wait(p.alive); {
		err := p.party.Watch(p.alive, &controlpb.WatchRequest{Model: p.name, PublisherId: p.id}, p.list)
		if meet.IsRefusal(err) {
			p.refused(err)
		}
		p.mu.Lock()
		p.listed = nil
		p.mu.Unlock()
	}
}

// list takes in the daemon's list. A subscriber that drops off it keeps its link: the daemon may only have restarted.
func (p *Publisher) list(event *controlpb.WatchEvent) {
	if !event.GetTopic() {
		p.refused(errOldDaemon)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listed = event.GetInstanceIds()
	if p.late == nil {
		p.late, p.dropping = map[uint64]bool{}, event.GetDroppingIds()
		for _, id := range p.listed {
			p.late[id] = true
		}
		p.background.Go(p.timeGrace)
	}
	maps.DeleteFunc(p.late, func(id uint64, _ bool) bool { return !slices.Contains(p.listed, id) })
	for _, id := range p.listed {
		if !p.keepers[id] {
			p.keepers[id] = true
			p.background.Go(func() { p.keepLinked(id) })
		}
	}
	p.notify()
}

// keepLinked replaces a subscriber's link whenever it ends, while the subscriber is listed.
func (p *Publisher) keepLinked(subscriber uint64) {
	for pace := retry.Start(); pace.Wait(p.alive); {
		o, err := p.dial(subscriber)
		if err == nil {
			p.adopt(subscriber, o)
			<-o.ended
			p.party.Endpoint.Table.CloseRow(o.Row)
		}
		if !p.stillListed(subscriber) {
			return
		}
	}
}

// adopt takes the lock, and starts to send on a new link.
func (p *Publisher) adopt(subscriber uint64, o *outlet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.late[subscriber] {
		o.dropped = int(p.party.Endpoint.Table.Calls.Load()) // all that was sent without it
		delete(p.late, subscriber)
	}
	o.start()
	p.notify()
}

// stillListed ends a keeper's job if the subscriber has left.
func (p *Publisher) stillListed(subscriber uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.listed, subscriber) {
		delete(p.keepers, subscriber)
	}
	return p.keepers[subscriber]
}

func (p *Publisher) dial(subscriber uint64) (*outlet, error) {
	l, declared, err := p.party.Dial(p.alive, subscriber)
	if err != nil {
		return nil, err
	}
	if err := p.admit(l); err != nil {
		return nil, err
	}
	depth := int(min(max(declared.GetSubscription().GetDepth(), 1), wire.MaxDepth))
	return &outlet{Link: l, publisher: p, depth: depth, drops: declared.GetSubscription().GetDrops(), credit: depth, ended: make(chan struct{})}, nil
}

// send takes the lock, and takes over a draft.
func (p *Publisher) send(ctx context.Context, d *draft) (missed error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	d.holders = 1
	defer d.letGo()
	if err := p.await(ctx, p.hasRoom); err != nil {
		return p.explain(err)
	}
	for _, o := range p.outlets {
		if err := o.offer(d); err != nil && !o.drops {
			missed = err
		}
	}
	p.party.Endpoint.Table.Calls.Add(1)
	return missed
}

// hasRoom reports whether every subscriber that loses nothing can take a message, and asks those that cannot.
func (p *Publisher) hasRoom() bool {
	room := true
	for _, o := range p.outlets {
		if !o.drops && o.credit == 0 {
			o.sayFull()
			room = false
		}
	}
	return room
}

// explain names the subscriber that a Send has waited for in vain.
func (p *Publisher) explain(err error) error {
	at := slices.IndexFunc(p.outlets, func(o *outlet) bool { return !o.drops && o.credit == 0 })
	if at < 0 || !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w: the subscriber with pid %d has %d unread messages of topic %q", err, p.outlets[at].PID, p.outlets[at].depth, p.name)
}
