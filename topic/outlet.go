package topic

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/meet"
	"github.com/tensorduct/tensorduct/internal/wire"
)

// outlet is a publisher's link to one subscriber. The publisher's lock guards it.
type outlet struct {
	meet.Link
	publisher *Publisher
	depth     int
	drops     bool
	ended     chan struct{}

	credit   int
	saidFull bool     // since the last message
	unsent   []*draft // the newest, for a subscriber that drops and has no credit
	dropped  int      // since the last message
}

func (o *outlet) start() {
	p := o.publisher
	p.outlets = append(slices.Clip(p.outlets), o)
	o.Notify(wire.Header{Kind: wire.KindJoin, ID: p.id})
	o.Start(o)
}

// offer sends a message, or keeps it until there is credit.
func (o *outlet) offer(d *draft) error {
	if o.credit > 0 && len(o.unsent) == 0 {
		return o.send(d)
	}
	if len(o.unsent) == o.depth {
		o.takeUnsent().letGo()
		o.dropped++
	}
	d.holders++
	o.unsent = append(o.unsent, d)
	o.sayFull()
	return nil
}

func (o *outlet) takeUnsent() *draft {
	d := o.unsent[0]
	o.unsent = slices.Delete(o.unsent, 0, 1)
	return d
}

func (o *outlet) deliver() {
	for o.credit > 0 && len(o.unsent) > 0 {
		d := o.takeUnsent()
		_ = o.send(d) // the message counts as missed
		d.letGo()
	}
	if len(o.unsent) > 0 {
		o.sayFull()
	}
}

// send fails if the subscriber has all the segments or tensors that it may. The message then counts as missed.
func (o *outlet) send(d *draft) error {
	err := o.Broadcast(wire.Header{Kind: wire.KindCall, Arg: uint32(min(o.dropped, math.MaxUint32))}, &d.message)
	if err != nil && !errors.Is(err, link.ErrClosed) {
		o.dropped++
		return fmt.Errorf("the subscriber with pid %d has missed the message: %w", o.PID, err)
	}
	o.credit, o.dropped, o.saidFull = o.credit-1, 0, false
	o.Row.Calls.Add(1)
	o.Row.PayloadBytes.Add(int64(d.message.PayloadBytes()))
	return nil
}

func (o *outlet) sayFull() {
	if !o.saidFull {
		o.saidFull = true
		o.Notify(wire.Header{Kind: wire.KindFull})
	}
}

// Receive implements [link.Handler].
func (o *outlet) Receive(h wire.Header, _ link.Body) error {
	if h.Kind != wire.KindCredit {
		return wire.Violation("a subscriber sent a record of kind %d", h.Kind)
	}
	if o.credit+int(h.Arg) > o.depth && !o.publisher.closed {
		return wire.Violation("a subscriber gave credit for %d more messages, beyond its depth of %d", h.Arg, o.depth)
	}
	o.credit += int(h.Arg)
	o.deliver()
	o.publisher.notify()
	return nil
}

// Closed implements [link.Handler].
func (o *outlet) Closed(error) {
	p := o.publisher
	for len(o.unsent) > 0 {
		o.takeUnsent().letGo()
	}
	p.outlets = slices.DeleteFunc(slices.Clone(p.outlets), func(other *outlet) bool { return other == o })
	p.notify()
	close(o.ended)
}
