package link

import "time"

// agePeriod is how exactly a lease's age is known. Leases are dated by a timer, which
// runs only after a change, so that a call reads no clock for them.
const agePeriod = 250 * time.Millisecond

// leasesChanged needs l.tx held.
func (l *Link) leasesChanged() {
	if !l.dating {
		l.dating = true
		l.dater.Reset(agePeriod)
	}
}

// dateLeases publishes when the oldest lease was first seen.
func (l *Link) dateLeases() {
	l.tx.Lock()
	defer l.tx.Unlock()
	if l.dating = false; l.err != nil {
		return
	}
	now, oldest := time.Now().UnixNano(), int64(0)
	for i := range l.leases.slots {
		if lease := &l.leases.slots[i]; lease.buffer != nil {
			if lease.since == 0 {
				lease.since = now
			}
			if oldest == 0 || lease.since < oldest {
				oldest = lease.since
			}
		}
	}
	l.row.OldestLease.Store(uint64(oldest))
}
