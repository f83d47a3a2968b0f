package counters

import "github.com/tensorduct/tensorduct/internal/word"

// MaxSeats is the most sequences that one instance can have live.
const MaxSeats = 1 << 16

// The layout, as in docs/queue-protocol.md.
const (
	lineOffset  = 320
	roomOffset  = 384
	seatsOffset = executionsOffset + executionBytes*(maxRows+1)
	fullBytes   = seatsOffset + 8*MaxSeats
)

// Line is what a handle publishes about the calls that it holds.
type Line struct {
	Held, FirstLevel, FirstSince word.Word
	Behind                       word.Word // calls that wait behind another of their sequence
	Rejected, Cancelled          word.Word
}

// Vacancy is what a stub publishes about the calls that it could take.
type Vacancy struct {
	Room, Gathering word.Word
	seatsUsed       word.Word
}

func (t *Table) mapQueue() {
	line := func(field int) word.Word { return t.word(lineOffset + 8*field) }
	t.Line = Line{line(0), line(1), line(2), line(3), line(4), line(5)}
	t.Vacancy = Vacancy{t.word(roomOffset), t.word(roomOffset + 8), t.word(roomOffset + 16)}
}

// HasQueue reports whether the table is large enough for seats and executions.
func (t *Table) HasQueue() bool { return len(t.segment.Bytes()) >= fullBytes }

// SetSeat publishes the key of a seat's sequence, or 0 for a free seat.
func (t *Table) SetSeat(seat int, key uint64) {
	t.word(seatsOffset + 8*seat).Store(key)
	if uint64(seat) >= t.seatsUsed.Load() {
		t.seatsUsed.Store(uint64(seat) + 1)
	}
}

// SeatedKeys yields the keys of the live sequences. It needs [Table.HasQueue].
func (t *Table) SeatedKeys(yield func(key uint64) bool) {
	for seat := range int(min(t.seatsUsed.Load(), MaxSeats)) {
		key := t.word(seatsOffset + 8*seat).Load()
		if key != 0 && !yield(key) {
			return
		}
	}
}
