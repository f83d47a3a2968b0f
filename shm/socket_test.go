package shm

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

const childVariable = "SHM_TEST_CHILD"

func newSocketPair(t *testing.T) (a, b *os.File) {
	t.Helper()
	a, b, err := SocketPair()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func receive(t *testing.T, socket *os.File, bufferBytes int) (string, []*os.File) {
	t.Helper()
	buffer := make([]byte, bufferBytes)
	n, files, err := Receive(socket, buffer, testkit.Timeout)
	require.NoError(t, err)
	return string(buffer[:n]), files
}

func TestMessagesKeepTheirBoundaries(t *testing.T) {
	a, b := newSocketPair(t)
	for _, message := range []string{"one", "a long one", "no room", "last"} {
		require.NoError(t, Send(a, []byte(message)))
	}
	for _, c := range []struct {
		bufferBytes int
		want        string
	}{{64, "one"}, {6, "a long"}, {0, ""}, {4, "last"}} {
		got, files := receive(t, b, c.bufferBytes)
		assert.Equal(t, c.want, got)
		assert.Empty(t, files)
	}
}

func TestWouldBlock(t *testing.T) {
	a, b := newSocketPair(t)
	for _, timeout := range []time.Duration{0, time.Millisecond} {
		_, _, err := Receive(b, make([]byte, 1), timeout)
		assert.ErrorIs(t, err, ErrWouldBlock)
	}
	var err error
	for err == nil {
		err = Send(a, make([]byte, 1024))
	}
	assert.ErrorIs(t, err, ErrWouldBlock)
}

func TestLastWordsComeBeforeEOF(t *testing.T) {
	for _, leavesUnread := range []bool{false, true} {
		a, b := newSocketPair(t)
		if leavesUnread {
			require.NoError(t, Send(b, []byte("unread")))
		}
		require.NoError(t, Send(a, []byte("bye")))
		require.NoError(t, a.Close())

		got, _ := receive(t, b, 8)
		assert.Equal(t, "bye", got)
		_, _, err := Receive(b, make([]byte, 8), testkit.Timeout)
		assert.ErrorIs(t, err, io.EOF)
		assert.ErrorIs(t, Send(b, []byte{1}), io.EOF)
	}
}

func TestSendRefusals(t *testing.T) {
	a, b := newSocketPair(t)
	file := newSegment(t, 4096, ReadOnly).File()
	assert.ErrorContains(t, Send(a, nil), "cannot send 0 bytes")
	assert.ErrorContains(t, Send(a, []byte{1}, slices.Repeat([]*os.File{file}, 9)...), "9 descriptors")
	require.NoError(t, b.Close())
	assert.ErrorIs(t, Send(b, []byte{1}), unix.EBADF)
}

func TestMostDescriptors(t *testing.T) {
	checkLeaks(t)
	a, b := newSocketPair(t)
	var sent []*os.File
	for i := range maxFiles {
		sent = append(sent, newSegment(t, 4096+i, ReadOnly).File())
	}
	require.NoError(t, Send(a, []byte{1}, sent...))
	_, files := receive(t, b, 1)
	require.Len(t, files, maxFiles)
	for i, file := range files {
		flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFD, 0)
		require.NoError(t, err)
		assert.Equal(t, unix.FD_CLOEXEC, flags)
		s, err := Open(file, ReadOnly)
		require.NoError(t, err)
		assert.Len(t, s.Bytes(), 4096+i)
		s.Close()
	}
}

func TestTooManyDescriptorsAreAllClosed(t *testing.T) {
	checkLeaks(t)
	a, b := newSocketPair(t)
	fd := int(newSegment(t, 4096, ReadOnly).File().Fd())
	for _, count := range []int{maxFiles + 1, kernelMaxFiles} {
		require.NoError(t, unix.Sendmsg(int(a.Fd()), []byte{1}, unix.UnixRights(slices.Repeat([]int{fd}, count)...), nil, 0))
		_, files, err := Receive(b, make([]byte, 1), 0)
		assert.ErrorContains(t, err, "more than 8")
		assert.Empty(t, files)
	}
	require.NoError(t, Send(a, []byte("next")))
	got, _ := receive(t, b, 8)
	assert.Equal(t, "next", got)
}

func TestPlainMessagesDoNotAllocate(t *testing.T) {
	a, b := newSocketPair(t)
	message, buffer := []byte{1}, make([]byte, 8)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		sendErr := Send(a, message)
		_, _, err := Receive(b, buffer, 0)
		_, _, emptyErr := Receive(b, buffer, 0)
		if sendErr != nil || err != nil || !errors.Is(emptyErr, ErrWouldBlock) {
			t.Error(sendErr, err, emptyErr)
		}
	}))
}

// The child edits its parent's segment, and answers with one of its own.
func TestSegmentsPassBetweenProcesses(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		socket := os.NewFile(3, "socket")
		_, files := receive(t, socket, 1)
		theirs, err := Open(files[0], ReadWrite)
		require.NoError(t, err)
		text := theirs.Bytes()[HeaderSize:][:6]
		copy(text, bytes.ToUpper(text))
		own := newSegment(t, 4096, ReadOnly)
		copy(own.Bytes()[HeaderSize:], "child")
		require.NoError(t, Send(socket, []byte{1}, own.File()))
		return
	}
	checkLeaks(t)
	ours, theirs := newSocketPair(t)
	own := newSegment(t, 4096, ReadWrite)
	copy(own.Bytes()[HeaderSize:], "parent")
	require.NoError(t, Send(ours, []byte{1}, own.File()))

	run := func(command ...string) ([]byte, error) {
		child := exec.CommandContext(t.Context(), command[0], append(command[1:], "-test.run=^"+t.Name()+"$")...)
		child.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
		child.ExtraFiles = []*os.File{theirs}
		return child.CombinedOutput()
	}
	output, err := run(os.Args[0])
	if errors.Is(err, unix.ENOEXEC) { // this binary runs under qemu
		output, err = run(map[string]string{"s390x": "qemu-s390x", "arm64": "qemu-aarch64"}[runtime.GOARCH], os.Args[0])
	}
	require.NoError(t, err, "%s", output)

	assert.Equal(t, "PARENT", string(own.Bytes()[HeaderSize:][:6]))
	_, files := receive(t, ours, 1)
	require.Len(t, files, 1)
	orphan, err := Open(files[0], ReadOnly)
	require.NoError(t, err)
	defer orphan.Close()
	assert.Equal(t, "child", string(orphan.Bytes()[HeaderSize:][:5]), "a segment outlives its creator")
}
