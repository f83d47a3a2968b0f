package lease

import "github.com/tensorduct/tensorduct/internal/wire"

// Lease is a range that the peer may use until it sends a release.
type Lease struct {
	Offset, SizeBytes int

	id     uint64
	buffer *Buffer // nil in a free slot
	weight int64   // of its hold on the buffer
	shared bool
	unused bool   // the peer will never touch the range
	since  int64  // Unix nanoseconds, or 0 until it is dated
	serial uint64 // of the message that it was sent in
}

// Table holds the leases that one end of a link has granted. An id is a slot in its low
// half and a serial number in its high half, so that a stale id is told apart. The zero
// Table is empty. It is for one goroutine at a time.
type Table struct {
	slots  []Lease
	free   []uint32
	serial uint32
}

// Len returns the number of open leases.
func (t *Table) Len() int { return len(t.slots) - len(t.free) }

// Grant turns a tensor's hold on its buffer into a lease. serial is for [Table.BytesBefore].
func (t *Table) Grant(e *Entry, shared bool, serial uint64) (id uint64) {
	slot := uint32(len(t.slots))
	if last := len(t.free) - 1; last >= 0 {
		slot, t.free = t.free[last], t.free[:last]
	} else {
		t.slots = append(t.slots, Lease{})
	}
	t.serial = max(t.serial+1, 1) // so that no id is zero
	l := &t.slots[slot]
	l.Offset, l.SizeBytes = e.hold.offset, len(e.hold.data)
	l.id, l.buffer, l.weight = uint64(t.serial)<<32|uint64(slot), e.hold.buffer, ordinaryHold
	l.shared, l.unused, l.since, l.serial = shared, false, 0, serial
	e.hold.buffer, e.lease = nil, l.id
	return l.id
}

// TakeBack gives a tensor its hold again, if that has become a lease which the peer will never use.
func (t *Table) TakeBack(e *Entry) error {
	if e.lease == 0 {
		return nil
	}
	l, err := t.Find(e.lease)
	if err != nil {
		return err
	}
	l.spend()
	l.unused = true
	l.buffer.retain()
	e.hold.buffer, e.lease = l.buffer, 0
	return nil
}

// spend notes that the peer no longer sees the memory through the lease.
func (l *Lease) spend() {
	if l.weight == ordinaryHold {
		l.weight = spentHold
		l.buffer.others.Add(spentHold - ordinaryHold)
	}
}

// Find fails with a violation unless the lease is open. The result lasts until the table changes.
func (t *Table) Find(id uint64) (*Lease, error) {
	if slot := int(uint32(id)); slot < len(t.slots) && t.slots[slot].id == id && t.slots[slot].buffer != nil {
		return &t.slots[slot], nil
	}
	return nil, wire.Violation("lease %#x is unknown, or already released", id)
}

// End follows the peer's release. The caller holds no link's lock for sending.
func (t *Table) End(l *Lease, abandon bool) {
	b := l.buffer
	l.buffer, t.free = nil, append(t.free, uint32(l.id))
	if abandon {
		b.abandoned.Store(true)
	}
	b.release(l.weight)
}

// AbandonAll follows a link's end, which is no release: the peer may be alive and hold a view.
func (t *Table) AbandonAll() {
	for i := range t.slots {
		if t.slots[i].buffer != nil {
			t.End(&t.slots[i], !t.slots[i].unused)
		}
	}
	*t = Table{}
}

// BytesBefore returns the size of the open leases that were granted with a lower serial.
func (t *Table) BytesBefore(serial uint64) (total int) {
	for i := range t.slots {
		if l := &t.slots[i]; l.buffer != nil && l.serial < serial {
			total += l.SizeBytes
		}
	}
	return total
}

// Date gives the new leases a time, and returns that of the oldest open lease, or 0.
func (t *Table) Date(unixNanos int64) (oldest int64) {
	for i := range t.slots {
		l := &t.slots[i]
		if l.buffer == nil {
			continue
		}
		if l.since == 0 {
			l.since = unixNanos
		}
		if oldest == 0 || l.since < oldest {
			oldest = l.since
		}
	}
	return oldest
}
