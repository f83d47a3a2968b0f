package link

import (
	"sync/atomic"

	"github.com/tensorduct/tensorduct/shm"
)

// buffer is a range of shared memory that this process may use: a block of its
// own heap, part of a region, or one that a peer lent it. Its holders are messages, kept tensors
// and the leases that lend it on. After the last, it goes back where it came from.
type buffer struct {
	holders   atomic.Int64 // 1 for each, or spentHold
	abandoned atomic.Bool  // a holder is out of reach, and may go on using it
	returned  atomic.Bool  // a response has shown it to its lender, who may read it at any later time
	segment   *shm.Segment

	block *shm.Block // if it is our own

	lender    *Link // if it is borrowed
	lease     uint64
	sizeBytes int
	loan      *regionLoan // if it is in a region
}

// spentHold stands for a lease whose tensor has come back as the peer's last use of it.
// It keeps the memory from reuse until its release, but nobody sees the memory through it.
const spentHold = 1 << 32

// seenByOthers reports whether anyone but one holder can see the memory: another response,
// call or kept tensor, sent or not, or a process that is out of reach. Every decision
// about who may write to a buffer is made by this method.
func (b *buffer) seenByOthers() bool {
	return uint32(b.holders.Load()) > 1 || b.returned.Load() || b.abandoned.Load()
}

var buffers = Cache[buffer]{New: func() *buffer { return new(buffer) }}

func ownBuffer(block *shm.Block) *buffer {
	b := buffers.Get()
	*b = buffer{segment: block.Segment(), block: block}
	b.holders.Store(1)
	return b
}

// borrow takes up a lease that the peer granted on one of its segments.
func (l *Link) borrow(segment *shm.Segment, lease uint64, sizeBytes int) *buffer {
	b := buffers.Get()
	*b = buffer{segment: segment, lender: l, lease: lease, sizeBytes: sizeBytes}
	b.holders.Store(1)
	segment.Retain()
	l.tx.Lock()
	l.row.BorrowedBytes.Add(int64(sizeBytes))
	l.tx.Unlock()
	return b
}

// release removes a holder. The caller holds no link's tx.
func (b *buffer) release(abandon bool) { b.drop(1, abandon) }

func (b *buffer) drop(hold int64, abandon bool) {
	if abandon {
		b.abandoned.Store(true)
	}
	if b.holders.Add(-hold) > 0 {
		return
	}
	if l := b.lender; l != nil {
		l.tx.Lock()
		if l.repay(b); l.err == nil {
			l.publish()
		}
		l.tx.Unlock()
		return
	}
	switch {
	case b.block == nil:
		b.segment.Close()
	case b.abandoned.Load():
		b.block.Abandon()
	default:
		b.block.Free()
	}
	buffers.Put(b)
}

// repay writes the release of a borrowed buffer that has no holder left.
func (l *Link) repay(b *buffer) {
	if l.err == nil {
		h := Header{Kind: kindRelease, ID: b.lease}
		if b.abandoned.Load() {
			h.Flags = flagAbandon
		}
		h.encode(l.reserve(headerBytes), 0)
		l.row.BorrowedBytes.Add(-int64(b.sizeBytes))
	}
	b.segment.Close()
	buffers.Put(b)
}

// giveBack releases what m borrowed on this link, as part of the next publish.
func (l *Link) giveBack(m *Message) {
	for i := range m.places {
		if b := m.places[i].buffer; b != nil && b.lender == l {
			m.places[i].buffer = nil
			if b.holders.Add(-1) == 0 {
				l.repay(b)
			}
		}
	}
}

// lease is a range that the peer may use until it sends a release.
type lease struct {
	id                uint64
	buffer            *buffer // nil in a free slot
	offset, sizeBytes int
	shared            bool
	hold              int64  // on the buffer
	since             int64  // Unix nanoseconds, or 0 until it is dated
	serial            uint64 // of the message that it was sent in
}

// leaseTable holds the leases that one end has granted. An id is a slot in its low
// half and a serial number in its high half, so that a stale one is told apart.
type leaseTable struct {
	slots  []lease
	free   []uint32
	count  int
	serial uint32
}

func (t *leaseTable) add(l lease) uint64 {
	slot := uint32(len(t.slots))
	if n := len(t.free) - 1; n >= 0 {
		slot, t.free = t.free[n], t.free[:n]
	} else {
		t.slots = append(t.slots, lease{})
	}
	t.count++
	t.serial++
	l.id = uint64(t.serial)<<32 | uint64(slot)
	t.slots[slot] = l
	return l.id
}

func (t *leaseTable) find(id uint64) (lease, error) {
	if slot := int(uint32(id)); slot < len(t.slots) && t.slots[slot].id == id && t.slots[slot].buffer != nil {
		return t.slots[slot], nil
	}
	return lease{}, Violation("lease %#x is unknown, or already released", id)
}

func (t *leaseTable) remove(id uint64) {
	t.slots[uint32(id)] = lease{}
	t.free = append(t.free, uint32(id))
	t.count--
}

// endLease handles the peer's release.
func (l *Link) endLease(id uint64, abandon bool) error {
	l.tx.Lock()
	lease, err := l.leases.find(id)
	if err == nil {
		l.leases.remove(id)
		l.leasesChanged()
		l.row.LentBytes.Add(-int64(lease.sizeBytes))
	}
	l.tx.Unlock()
	if err == nil {
		lease.buffer.drop(lease.hold, abandon)
	}
	return err
}

// LentBytes returns the size of the tensors that the peer has not released. It may be
// called while the link's row of counters is open.
func (l *Link) LentBytes() int { return int(l.row.LentBytes.Load()) }

// LentBefore is [Link.LentBytes] for the messages with a lower [Message.Serial].
func (l *Link) LentBefore(serial uint64) (total int) {
	l.tx.Lock()
	defer l.tx.Unlock()
	for i := range l.leases.slots {
		if lease := &l.leases.slots[i]; lease.serial < serial {
			total += lease.sizeBytes
		}
	}
	return total
}

// announcement is a segment that the peer has mapped.
type announcement struct {
	id   uint32
	stop func() bool
}

// announce passes a segment to the peer, once, and has it unmapped there when it
// is unmapped here. The segment may be a third party's. The caller holds l.tx.
func (l *Link) announce(segment *shm.Segment) error {
	if _, ok := l.announced[segment]; ok {
		return nil
	}
	l.lastSegment++
	id := l.lastSegment
	message := le.AppendUint32([]byte{messageSegment, 0, 0, 0}, id)
	if segment.IsRegion() {
		message = le.AppendUint64(message, uint64(len(segment.Bytes())))
		message[0] = messageRegion
	}
	if err := l.passSegment(message, segment); err != nil {
		return err
	}
	l.announced[segment] = announcement{id, segment.AfterClose(func() {
		l.tx.Lock()
		delete(l.announced, segment)
		l.tx.Unlock()
		l.Notify(Header{Kind: kindUnmap, Arg: id})
	})}
	return nil
}
