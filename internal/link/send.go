package link

import (
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/ringbuf"
)

// Send sends a call or a reply, and moves m's tensors to the peer. If it fails, m
// is unchanged. It returns [ErrClosed] if the link has ended.
//
// spent may be the message that this one answers. What it borrowed on this link
// is released first, so that the peer finds its warm block free for the next call.
func (l *Link) Send(h Header, m, spent *Message) error {
	l.tx.Lock()
	if l.err != nil {
		l.tx.Unlock()
		return ErrClosed
	}
	if spent != nil {
		l.giveBack(spent)
	}
	size := m.recordBytes()
	err := l.prepare(m, size)
	if err == nil {
		l.encode(l.reserve(size), h, m)
		l.giveBack(m)
	}
	l.publish()
	l.tx.Unlock()
	return err
}

// Notify sends a record that is only a header, unless the link has ended.
func (l *Link) Notify(h Header) {
	l.tx.Lock()
	defer l.tx.Unlock()
	if l.err == nil {
		h.encode(l.reserve(headerBytes), 0)
		l.publish()
	}
}

// prepare does the part of sending that can fail.
func (l *Link) prepare(m *Message, size int) error {
	if size > l.writer.MaxRecord() {
		return fault.New(codes.ResourceExhausted,
			"the tensor headers and parameters take %d bytes, the limit is %d", size, l.writer.MaxRecord())
	}
	for i := range m.places {
		b := m.places[i].buffer
		if b == nil || b.lender == l {
			continue
		}
		if l.leases.count+len(m.places) > maxLeases {
			return fault.New(codes.ResourceExhausted,
				"tensor %q: the peer has not released %d earlier tensors, which is the limit", m.Tensors[i].Name, l.leases.count)
		}
		if err := l.announce(b.segment); err != nil {
			return err
		}
	}
	return nil
}

// reserve returns the memory for a record: in the ring, or else in the backlog.
func (l *Link) reserve(sizeBytes int) []byte {
	if len(l.backlog) == 0 {
		if record, ok := l.reserveInRing(sizeBytes); ok {
			return record
		}
	}
	l.table.AddRingFull()
	record := make([]byte, sizeBytes)
	l.postpone(unsent{bytes: record})
	return record
}

func (l *Link) reserveInRing(sizeBytes int) ([]byte, bool) {
	record, err := l.writer.Reserve(sizeBytes)
	if err != nil && !errors.Is(err, ringbuf.ErrFull) {
		l.fail(Violation("%w", err))
	}
	return record, err == nil
}

// publish shows the peer the reserved records, and as much of the backlog as fits.
func (l *Link) publish() {
	if len(l.backlog) > 0 {
		l.sendBacklog()
	}
	l.writer.Publish()
	l.wake()
}
