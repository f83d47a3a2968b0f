package counters

import (
	"encoding/binary"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/shm"
)

func duplicate(t *testing.T, file *os.File) *os.File {
	t.Helper()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	require.NoError(t, err)
	return os.NewFile(uintptr(fd), "duplicate")
}

// newTables returns a table, and another process's view of it.
func newTables(t *testing.T) (own, view *Table) {
	t.Helper()
	own, err := Create()
	require.NoError(t, err)
	t.Cleanup(own.Close)
	view, err = Open(duplicate(t, own.File()))
	require.NoError(t, err)
	t.Cleanup(view.Close)
	return own, view
}

func openRow(t *testing.T, table *Table) Row {
	t.Helper()
	row, err := table.OpenRow()
	require.NoError(t, err)
	return row
}

func TestLayout(t *testing.T) {
	own, view := newTables(t)
	own.InFlight.Add(11)
	own.Calls.Add(12)
	own.Failed.Add(13)
	own.BusyNanos.Add(14)
	own.AddCopied(15)
	own.AddMemory(1 << 40)
	own.AddMemory(-1)
	openRow(t, own)
	row := openRow(t, own)
	row.PeerPID.Store(21)
	row.Calls.Add(22)
	row.InFlight.Add(23)
	row.LentBytes.Add(24)
	row.BorrowedBytes.Add(25)
	row.LinkID.Store(26)
	row.PayloadBytes.Add(27)
	row.OldestLease.Store(28)
	row.AddLatency(18*64, 29)
	own.AddRingFull()

	want := make([]byte, 8192)
	for offset, value := range map[int]uint64{
		128: 11, 256: 12, 264: 13, 272: 14, 280: 15, 288: 1<<40 - 1, 296: 2,
		4096: 1, 6144: 1, 6152: 21, 6160: 22, 6168: 23, 6176: 24, 6184: 25,
		312: 1, 6192: 26, 6200: 27, 6208: 28, 6144 + 128 + 8*17: 29,
	} {
		binary.LittleEndian.PutUint64(want[offset:], value)
	}
	assert.Equal(t, want[shm.HeaderSize:], view.segment.Bytes()[shm.HeaderSize:len(want)])
	assert.Equal(t, []uint64{15, 1<<40 - 1}, []uint64{view.Copied(), view.Memory()})
}

func TestRowsAreBoundedAndReusedClean(t *testing.T) {
	own, view := newTables(t)
	for range MaxLinks {
		openRow(t, own).Calls.Add(1)
	}
	_, err := own.OpenRow()
	assert.ErrorContains(t, err, "the limit of 1024 links")

	own.CloseRow(own.Row(5))
	assert.Len(t, view.Rows(), MaxLinks-1)
	assert.Equal(t, 5, openRow(t, own).Index)
	assert.Zero(t, view.Row(5).Calls.Load())

	own.word(rowCountOffset).Store(math.MaxUint64)
	assert.Len(t, view.Rows(), MaxLinks, "a wild count stays inside the segment")
}

func TestOpenRefusesASmallSegment(t *testing.T) {
	small, err := shm.Create(releasedBytes-1, shm.ReadOnly)
	require.NoError(t, err)
	defer small.Close()
	file := duplicate(t, small.File())
	_, err = Open(file)
	assert.ErrorContains(t, err, "2101247 bytes, fewer than 2101248")
	assert.ErrorIs(t, file.Close(), os.ErrClosed)
}

func TestTensorsMayOutliveTheTable(t *testing.T) {
	table, err := Create()
	require.NoError(t, err)
	table.Close()
	assert.NotPanics(t, func() {
		table.AddCopied(1)
		table.AddMemory(-1)
	})
}
