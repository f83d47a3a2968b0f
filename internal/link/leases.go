package link

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
)

// maxLeases is the most tensors that a peer may leave unreleased.
const maxLeases = 1 << 20

// agePeriod is how exactly a lease's age is known. Leases are dated by a timer, which
// runs only after a change, so that a call reads no clock for them.
const agePeriod = 250 * time.Millisecond

// grant turns a tensor's hold on its buffer into a lease.
func (l *Link) grant(e *lease.Entry, shared bool, serial uint64) (id uint64) {
	l.row.LentBytes.Add(int64(len(e.Data)))
	l.dater.request()
	return l.leases.Grant(e, shared, serial)
}

// endLease handles the peer's release.
func (l *Link) endLease(id uint64, abandon bool) error {
	granted, err := l.leases.Find(id)
	if err != nil {
		return err
	}
	l.row.LentBytes.Add(-int64(granted.SizeBytes))
	l.dater.request()
	l.leases.End(granted, abandon)
	return nil
}

// dateLeases publishes when the oldest lease was first seen.
func (l *Link) dateLeases() {
	l.tx.Lock()
	defer l.tx.Unlock()
	if l.err == nil {
		l.row.OldestLease.Store(uint64(l.leases.Date(time.Now().UnixNano())))
	}
}

// LentBytes returns the size of the tensors that the peer has not released. It may be
// called while the link's row of counters is open.
func (l *Link) LentBytes() int { return int(l.row.LentBytes.Load()) }

// LentBefore is [Link.LentBytes] for the messages with a lower [Message.Serial].
func (l *Link) LentBefore(serial uint64) int { return l.leases.BytesBefore(serial) }

// borrow takes up a lease that the peer granted on one of its segments.
func (l *Link) borrow(segment *shm.Segment, id uint64, sizeBytes int) *lease.Buffer {
	l.tx.Lock()
	l.row.BorrowedBytes.Add(int64(sizeBytes))
	b := l.debts.Borrow(segment, l, id, sizeBytes)
	l.tx.Unlock()
	return b
}

// Repay implements [lease.Lender], and needs no lock. The release is published at once, but a
// sleeping peer that allows it is left to find the release along with the next record.
func (l *Link) Repay(b *lease.Buffer) {
	l.tx.Lock()
	defer l.tx.Unlock()
	l.writeRelease(b)
	switch {
	case l.err != nil:
	case len(l.backlog.items) > 0 || !l.Has(wire.FeatureQuietReleases):
		l.publish()
	default:
		l.writer.Publish()
		if l.PeerAsleep() {
			l.reminder.request()
		}
	}
}

// writeRelease ends a borrowed buffer that has no holder left. The caller holds l.tx.
func (l *Link) writeRelease(b *lease.Buffer) {
	if l.err == nil {
		h := wire.Header{Kind: wire.KindRelease, ID: b.Loan().ID}
		if b.Abandoned() {
			h.Flags = wire.FlagAbandon
		}
		h.Put(l.reserve(wire.HeaderBytes), 0)
		l.row.BorrowedBytes.Add(-int64(b.Loan().SizeBytes))
	}
	l.debts.Settle(b)
}

// giveBack releases what m borrowed on this link, as part of the next publish. The caller holds l.tx.
func (l *Link) giveBack(m *Message) {
	for i := range m.Entries {
		if e := &m.Entries[i]; l.lent(e.Buffer()) {
			if last := e.LetGo(); last != nil {
				l.writeRelease(last)
			}
		}
	}
}

// lent reports whether a buffer, which may be nil, was borrowed on this link.
func (l *Link) lent(b *lease.Buffer) bool {
	if b == nil {
		return false
	}
	lender, _ := b.Loan().Lender.(*Link)
	return lender == l
}
