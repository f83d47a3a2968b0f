package lease

import (
	"sync/atomic"

	"github.com/tensorduct/tensorduct/internal/reuse"
	"github.com/tensorduct/tensorduct/shm"
)

// source says where a buffer's memory came from, and so where the memory goes after the last holder.
type source uint8

const (
	fromHeap   source = iota // a block of this process's, which goes back to its heap
	fromClient               // part of a region that this process opened
	fromPeer                 // a loan, which its lender is told of
)

// Buffer is a range of shared memory that this process may use.
type Buffer struct {
	others    atomic.Int64 // the weight of all holders, less 1, so that a new buffer has one
	abandoned atomic.Bool  // a holder is out of reach, and may go on using the memory
	returned  atomic.Bool  // a response has shown the memory to its lender, who may read it at any later time
	segment   *shm.Segment

	source source
	block  *shm.Block // fromHeap
	loan   Loan       // fromPeer
}

// Loan is a lease as its borrower knows it.
type Loan struct {
	Lender    Lender
	ID        uint64
	SizeBytes int

	region *regionLoan // nil unless the memory is a client's
}

// Lender is the link that a loan came on.
type Lender interface {
	// Repay tells the peer that a buffer has no holder left, and calls [Debts.Settle].
	Repay(*Buffer)
}

// The weights of a holder.
const (
	ordinaryHold = 1
	// spentHold stands for a lease whose tensor has come back as the peer's last use of it.
	// It keeps the memory from reuse until its release, but nobody sees the memory through it.
	spentHold = 1 << 32
)

// seenByOthers reports whether anyone but one holder can see the memory: another response,
// call or kept tensor, sent or not, or a process that is out of reach. Every decision
// about who may write to a buffer is made by this method.
func (b *Buffer) seenByOthers() bool {
	return uint32(b.others.Load()+ordinaryHold) > 1 || b.returned.Load() || b.abandoned.Load()
}

var ownBuffers reuse.Cache[Buffer]

// Segment returns the segment that the buffer lies in.
func (b *Buffer) Segment() *shm.Segment { return b.segment }

// Loan returns a zero Loan unless the buffer is borrowed.
func (b *Buffer) Loan() *Loan { return &b.loan }

// Abandoned reports whether a process that is out of reach may still use the memory.
func (b *Buffer) Abandoned() bool { return b.abandoned.Load() }

// retain adds a holder. The caller is one already.
func (b *Buffer) retain() { b.others.Add(ordinaryHold) }

// letGo removes a holder, and reports whether the holder was the last.
func (b *Buffer) letGo(weight int64) (last bool) {
	// Only a holder can add another, so a sole holder needs no atomic change.
	return b.others.Load() == weight-1 || b.others.Add(-weight) < 0
}

// release removes a holder. The caller holds no link's lock for sending.
func (b *Buffer) release(weight int64) {
	if !b.letGo(weight) {
		return
	}
	switch b.source {
	case fromPeer:
		b.loan.Lender.Repay(b)
		return
	case fromClient:
		b.segment.Close()
	case fromHeap:
		if b.abandoned.Load() {
			b.block.Abandon()
		} else {
			b.block.Free()
		}
	}
	*b = Buffer{}
	ownBuffers.Put(b)
}

// Debts makes the buffers that one link borrows. The link's lock for sending guards it.
type Debts struct{ spare reuse.Stack[Buffer] }

// Borrow takes up a lease that the peer granted on one of its segments. The buffer has one holder.
func (d *Debts) Borrow(segment *shm.Segment, lender Lender, id uint64, sizeBytes int) *Buffer {
	segment.Retain()
	b := d.spare.Get()
	b.source, b.segment = fromPeer, segment
	b.loan.Lender, b.loan.ID, b.loan.SizeBytes = lender, id, sizeBytes
	return b
}

// Settle ends a borrowed buffer that has no holder left.
func (d *Debts) Settle(b *Buffer) {
	b.segment.Close()
	*b = Buffer{}
	d.spare.Put(b)
}
