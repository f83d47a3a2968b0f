package shm

import (
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// resources counts this process's memfds and sockets, and its mappings of segments.
func resources(t *testing.T) (count struct{ descriptors, mappings int }) {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, entry := range entries {
		target, _ := os.Readlink("/proc/self/fd/" + entry.Name())
		if strings.HasPrefix(target, "/memfd:") || strings.HasPrefix(target, "socket:") {
			count.descriptors++
		}
	}
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	count.mappings = strings.Count(string(maps), "/memfd:tensorduct")
	return count
}

// checkLeaks fails the test if it leaves a descriptor or a mapping behind. It
// stops the collector, which would close a forgotten file.
func checkLeaks(t *testing.T) {
	t.Helper()
	percent, before := debug.SetGCPercent(-1), resources(t)
	t.Cleanup(func() {
		assert.Equal(t, before, resources(t))
		debug.SetGCPercent(percent)
	})
}

func newSegment(t *testing.T, sizeBytes int, peers Access) *Segment {
	t.Helper()
	s, err := Create(sizeBytes, peers)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// duplicate returns the descriptor that a peer would receive.
func duplicate(t *testing.T, file *os.File) *os.File {
	t.Helper()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	require.NoError(t, err)
	return os.NewFile(uintptr(fd), "duplicate")
}

// peerView maps a segment again, as a peer would.
func peerView(t *testing.T, s *Segment, access Access) *Segment {
	t.Helper()
	view, err := Open(duplicate(t, s.File()), access)
	require.NoError(t, err)
	t.Cleanup(view.Close)
	return view
}

// residentPages returns the pages that the kernel keeps for a segment.
func residentPages(t *testing.T, s *Segment) int {
	t.Helper()
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(int(s.File().Fd()), &stat))
	return int(stat.Blocks) * 512 / pageSize
}

func writeFaults(memory []byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	memory[0] = 1
	return false
}
