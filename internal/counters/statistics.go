package counters

import (
	"time"

	"github.com/tensorduct/tensorduct/internal/word"
)

// The layout, as in docs/queue-protocol.md.
const (
	statisticsOffset = 512
	executionsOffset = releasedBytes
	executionBytes   = 16
	maxRows          = 1<<16 - 1
)

// Statistics is what a stub counts for its model.
type Statistics struct {
	Kept                                        word.Word // not zero if the stub keeps the rest
	Waiting                                     word.Word
	Rows, QueueNanos, ComputeNanos, FailedNanos word.Word
	Rejected, Cancelled                         word.Word
	LastCall                                    word.Word
	mostRows                                    word.Word
	Succeeded, FailedInModel                    word.Word
}

func (t *Table) mapStatistics() {
	at := func(field int) word.Word { return t.word(statisticsOffset + 8*field) }
	t.Statistics = Statistics{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10), at(11)}
}

func (t *Table) execution(rows uint64, field int) word.Word {
	return t.word(executionsOffset + executionBytes*int(min(rows, maxRows)) + 8*field)
}

// BeginExecution counts an execution with some rows.
func (t *Table) BeginExecution(rows int64) {
	t.execution(uint64(rows), 0).Add(1)
	if uint64(rows) > t.Statistics.mostRows.Load() {
		t.Statistics.mostRows.Store(min(uint64(rows), maxRows))
	}
}

// EndExecution adds that execution's time.
func (t *Table) EndExecution(rows int64, took time.Duration) {
	t.execution(uint64(rows), 1).Add(int64(took))
}

// Executions is the executions with one number of rows.
type Executions struct {
	Rows         uint32
	Count, Nanos uint64
}

// Executions returns the sizes that have occurred. It needs [Table.HasQueue].
func (t *Table) Executions() (all []Executions) {
	for rows := range min(t.Statistics.mostRows.Load(), maxRows) + 1 {
		if count := t.execution(rows, 0).Load(); count > 0 {
			all = append(all, Executions{uint32(rows), count, t.execution(rows, 1).Load()})
		}
	}
	return all
}
