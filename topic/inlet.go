package topic

import (
	"log/slog"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/link"
	"github.com/tensorduct/tensorduct/internal/meet"
	"github.com/tensorduct/tensorduct/internal/schema"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/tensor"
)

// unnamed stands for a declaration. A message's tensors get their names once it is taken.
var unnamed = make([]tensor.Spec, schema.MaxTensors)

// inlet is a subscriber's link to one publisher. The subscriber's lock guards it.
type inlet struct {
	meet.Link
	subscriber *Subscriber
	publisher  uint64 // its id, once it has joined
	unread     int
	owed       int // credits
}

// Receive implements [link.Handler].
func (in *inlet) Receive(h wire.Header, body link.Body) error {
	s := in.subscriber
	switch h.Kind {
	case wire.KindCall:
		return in.receiveMessage(h, body)
	case wire.KindJoin:
		in.publisher = h.ID
		delete(s.awaited, h.ID)
		s.notify()
	case wire.KindFull:
		if s.drops && in.owed == 0 && in.unread >= s.depth {
			in.dropOldest()
		}
		in.giveCredit()
	default:
		return wire.Violation("a publisher sent a record of kind %d", h.Kind)
	}
	return nil
}

func (in *inlet) receiveMessage(h wire.Header, body link.Body) error {
	s, m := in.subscriber, messages.Get()
	err := in.Decode(&m.message, body, unnamed)
	if err == nil && in.unread == s.depth && !s.drops {
		err = wire.Violation("a message beyond the depth of %d", s.depth)
	}
	if err != nil || s.closed {
		m.recycle()
		return err
	}
	if in.unread == s.depth {
		in.dropOldest()
	}
	m.from = in
	in.unread++
	in.Row.Calls.Add(1)
	s.unread = append(s.unread, m)
	s.party.Endpoint.Table.InFlight.Add(1)
	s.miss(h.Arg)
	s.notify()
	return nil
}

func (in *inlet) dropOldest() {
	s := in.subscriber
	s.remove(slices.IndexFunc(s.unread, func(m *message) bool { return m.from == in })).recycle()
	s.miss(1)
}

func (in *inlet) giveCredit() {
	if in.owed > 0 {
		in.Notify(wire.Header{Kind: wire.KindCredit, Arg: uint32(in.owed)})
		in.owed = 0
	}
}

// Closed implements [link.Handler].
func (in *inlet) Closed(cause error) {
	s := in.subscriber
	if code := fault.Code(cause); code != codes.Unavailable && !s.closed {
		slog.Warn("closed a publisher's link", "topic", s.name, "pid", in.PID, "reason", cause)
	}
	delete(s.inlets, in)
	s.party.Endpoint.Table.CloseRow(in.Row)
}
