// Package counters is the segment in which a stub or a backend publishes its
// figures. Only the owner writes it. Backends read a stub's to choose an
// instance, and the daemon reads all of them to report.
package counters

import (
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/tensorduct/tensorduct/internal/word"
	"github.com/tensorduct/tensorduct/shm"
)

// MaxLinks is the most links that a stub or a backend's model handle can have.
const MaxLinks = 1024

// The layout, as in docs/format.md.
const (
	inFlightOffset = 128
	callsOffset    = 256
	failedOffset   = 264
	busyOffset     = 272
	copiedOffset   = 280
	memoryOffset   = 288
	rowCountOffset = 296
	runningOffset  = 304
	ringFullOffset = 312

	rowsOffset    = 4096
	rowBytes      = 2048
	releasedBytes = rowsOffset + MaxLinks*rowBytes // the least that any peer has
)

// Table is a mapped counters segment. The owner adds to its exported words, and
// to those of its rows, under a lock of its own.
type Table struct {
	InFlight, Calls, Failed, BusyNanos, Running word.Word
	Line                                        Line
	Vacancy
	Statistics Statistics

	segment *shm.Segment

	mu     sync.Mutex
	closed bool
	used   []bool // by row
}

// Row holds the counters of one link.
type Row struct {
	Index                                              int
	open                                               word.Word
	PeerPID, Calls, InFlight, LentBytes, BorrowedBytes word.Word
	LinkID, PayloadBytes, OldestLease, Received        word.Word
	histogram                                          []byte
}

// Create makes this process's table.
func Create() (*Table, error) {
	segment, err := shm.Create(fullBytes, shm.ReadOnly)
	if err != nil {
		return nil, err
	}
	return newTable(segment), nil
}

// Open maps another process's table for reading. It takes over file.
func Open(file *os.File) (*Table, error) {
	segment, err := shm.Open(file, shm.ReadOnly)
	if err != nil {
		return nil, fmt.Errorf("counters segment: %w", err)
	}
	if size := len(segment.Bytes()); size < releasedBytes {
		segment.Close()
		return nil, fmt.Errorf("counters segment has %d bytes, fewer than %d", size, releasedBytes)
	}
	return newTable(segment), nil
}

func newTable(segment *shm.Segment) *Table {
	t := &Table{segment: segment}
	t.InFlight, t.Calls = t.word(inFlightOffset), t.word(callsOffset)
	t.Failed, t.BusyNanos, t.Running = t.word(failedOffset), t.word(busyOffset), t.word(runningOffset)
	t.mapQueue()
	t.mapStatistics()
	return t
}

func (t *Table) word(offset int) word.Word { return word.At(t.segment.Bytes(), offset) }

// File returns the descriptor to pass on. The table still owns it.
func (t *Table) File() *os.File { return t.segment.File() }

// Close unmaps the table. Only Lent and its Add methods may be called afterwards,
// since tensors can outlive it.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.segment.Close()
}

// AddCopied counts payload bytes copied into a heap. It is safe for concurrent use.
func (t *Table) AddCopied(sizeBytes int) { t.add(copiedOffset, sizeBytes) }

// AddMemory counts a change in the memory that heaps hold. It is safe for concurrent use.
func (t *Table) AddMemory(deltaBytes int) { t.add(memoryOffset, deltaBytes) }

// AddRingFull counts a record that has to wait for room. It is safe for concurrent use.
func (t *Table) AddRingFull() { t.add(ringFullOffset, 1) }

// RingFull returns the total of AddRingFull.
func (t *Table) RingFull() uint64 { return t.word(ringFullOffset).Load() }

func (t *Table) add(offset, delta int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.word(offset).Add(int64(delta))
	}
}

// Copied returns the total of AddCopied.
func (t *Table) Copied() uint64 { return t.word(copiedOffset).Load() }

// Memory returns the total of AddMemory.
func (t *Table) Memory() uint64 { return t.word(memoryOffset).Load() }

// Row returns the row with an index below [MaxLinks].
func (t *Table) Row(index int) Row {
	at := func(field int) word.Word { return t.word(rowsOffset + index*rowBytes + 8*field) }
	return Row{
		Index: index, open: at(0), PeerPID: at(1), Calls: at(2), InFlight: at(3), LentBytes: at(4), BorrowedBytes: at(5),
		LinkID: at(6), PayloadBytes: at(7), OldestLease: at(8), Received: at(9),
		histogram: t.segment.Bytes()[rowsOffset+index*rowBytes+bucketsOffset:][:8*buckets],
	}
}

// Rows returns the rows of the open links.
func (t *Table) Rows() []Row {
	var rows []Row
	for index := range min(t.word(rowCountOffset).Load(), MaxLinks) {
		if row := t.Row(int(index)); row.open.Load() != 0 {
			rows = append(rows, row)
		}
	}
	return rows
}

// Lent returns the bytes that each peer has not released, by pid. It is safe for concurrent use.
func (t *Table) Lent() map[int]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	lent := map[int]int{}
	if !t.closed {
		for _, row := range t.Rows() {
			lent[int(row.PeerPID.Load())] += int(row.LentBytes.Load())
		}
	}
	return lent
}

// OpenRow takes a row, with its counters at zero, for a new link.
func (t *Table) OpenRow() (Row, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	index := slices.Index(t.used, false)
	if index < 0 {
		if index = len(t.used); index == MaxLinks {
			return Row{}, fmt.Errorf("the limit of %d links is reached", MaxLinks)
		}
		t.used = append(t.used, false)
		t.word(rowCountOffset).Store(uint64(len(t.used)))
	}
	t.used[index] = true
	clear(t.segment.Bytes()[rowsOffset+index*rowBytes:][:rowBytes])
	row := t.Row(index)
	row.open.Store(1)
	return row, nil
}

// CloseRow gives a row back.
func (t *Table) CloseRow(row Row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	row.open.Store(0)
	t.used[row.Index] = false
}
