package link

import (
	"errors"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/internal/word"
)

// A stub shows which calls it has started, so that a backend can send the others elsewhere when
// the link ends. Each call flips its slot's turn bit once. The stub flips and then looks for a
// withdrawal, and the backend withdraws and then looks at the bits, so no call starts twice.

// In a link segment.
const (
	withdrawnOffset  = 64  // a backend's
	earlyTurnsOffset = 64  // a stub's, for the first half of the slots
	lateTurnsOffset  = 448 // and for the second
)

var errWithdrawn = errors.New("the backend has withdrawn its calls")

func turnOf(segment []byte, slot int) (bits word.Word, mask uint64) {
	offset := earlyTurnsOffset + slot/64*8
	if slot >= wire.MaxCalls/2 {
		offset = lateTurnsOffset + (slot-wire.MaxCalls/2)/64*8
	}
	return word.At(segment, offset), 1 << (slot % 64)
}

// PassTurn comes before a stub answers a call that never started. The link must not have ended.
func (l *Link) PassTurn(slot int) {
	bits, mask := turnOf(l.own.Bytes(), slot)
	bits.Store(bits.Load() ^ mask)
}

// TakeTurn comes before a stub touches a call's tensors. If it fails, the call must not
// start, and the link is ending. The link must not have ended.
func (l *Link) TakeTurn(slot int) error {
	l.PassTurn(slot)
	if word.At(l.peer.Bytes(), withdrawnOffset).Load() != 0 {
		l.Close(errWithdrawn)
		return ErrClosed
	}
	return nil
}

// Withdraw keeps the stub from starting any more calls. It is for [Link.OnEnding].
func (l *Link) Withdraw() { word.At(l.own.Bytes(), withdrawnOffset).Store(1) }

// PeerTurn returns a slot's turn bit, which is false on a new link. It may be called until
// [Handler.Closed] returns.
func (l *Link) PeerTurn(slot int) bool {
	bits, mask := turnOf(l.peer.Bytes(), slot)
	return bits.Load()&mask != 0
}

// TakeBack makes a call that was sent, and that the stub will never touch, fit to be sent again.
func (l *Link) TakeBack(m *Message) error {
	for i := range m.Entries {
		if err := l.leases.TakeBack(&m.Entries[i]); err != nil {
			return err
		}
	}
	return nil
}

// Returns reports whether a message holds memory that was borrowed on this link.
func (l *Link) Returns(m *Message) bool {
	for i := range m.Entries {
		if l.lent(m.Entries[i].Buffer()) {
			return true
		}
	}
	return false
}

// PeerCounters returns the peer's table, and this link's row there. They may be read until
// [Handler.Closed] returns.
func (l *Link) PeerCounters() (*counters.Table, *counters.Row) { return l.peerTable, &l.peerRow }
