package link

import (
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/ringbuf"
)

// Send sends a call or a reply, and moves m's tensors to the peer. If it fails, m
// is unchanged. It returns [ErrClosed] if the link has ended.
//
// spent may be the message that m answers. What spent borrowed on this link
// is released first, so that the peer finds its warm block free for the next call.
func (l *Link) Send(h wire.Header, m, spent *Message) error {
	l.tx.Lock()
	if l.err != nil {
		l.tx.Unlock()
		return ErrClosed
	}
	if spent != nil && !spent.AllInline() {
		l.giveBack(spent)
	}
	size := m.recordBytes()
	err := l.prepare(m, size)
	if err == nil {
		l.encode(l.reserve(size), h, m, movingTensors)
		mayComeBack := h.Kind == wire.KindCall && l.Has(wire.FeatureQueue)
		if !m.AllInline() && !mayComeBack {
			l.giveBack(m)
		}
	}
	l.publish()
	l.tx.Unlock()
	return err
}

// Notify sends a record that is only a header, unless the link has ended. It needs no lock.
func (l *Link) Notify(h wire.Header) {
	l.tx.Lock()
	defer l.tx.Unlock()
	if l.err == nil {
		h.Put(l.reserve(wire.HeaderBytes), 0)
		l.publish()
	}
}

// prepare does the part of sending that can fail.
func (l *Link) prepare(m *Message, size int) error {
	if err := checkRecordSize(size, l.writer.MaxRecord()); err != nil {
		return err
	}
	if m.AllInline() {
		return nil
	}
	for i := range m.Entries {
		b := m.Entries[i].Buffer()
		if b == nil || l.lent(b) {
			continue
		}
		if l.leases.Len()+len(m.Entries) > maxLeases {
			return fault.New(codes.ResourceExhausted,
				"tensor %q: the peer has not released %d earlier tensors, which is the limit", m.Entries[i].Name, l.leases.Len())
		}
		if _, known := l.announced.find(b.Segment()); known {
			continue
		}
		if err := l.announce(b.Segment()); err != nil {
			return err
		}
	}
	return nil
}

func checkRecordSize(sizeBytes, limit int) error {
	if sizeBytes > limit {
		return fault.New(codes.ResourceExhausted, "the tensor headers and parameters take %d bytes, the limit is %d", sizeBytes, limit)
	}
	return nil
}

// reserve returns the memory for a record: in the ring, or else in the backlog.
func (l *Link) reserve(sizeBytes int) []byte {
	if len(l.backlog.items) == 0 {
		record, err := l.writer.Reserve(sizeBytes)
		if err == nil {
			return record
		}
		l.checkFull(err)
	}
	l.endpoint.Table.AddRingFull()
	record := make([]byte, sizeBytes)
	l.postpone(unsent{bytes: record})
	return record
}

// checkFull ends the link if the ring has refused a record for any reason but lack of room.
func (l *Link) checkFull(refusal error) {
	if !errors.Is(refusal, ringbuf.ErrFull) {
		l.fail(wire.Violation("%w", refusal))
	}
}

// publish shows the peer the reserved records, and as much of the backlog as fits.
func (l *Link) publish() {
	if len(l.backlog.items) > 0 {
		l.sendBacklog()
	}
	l.writer.Publish()
	l.wake()
}
