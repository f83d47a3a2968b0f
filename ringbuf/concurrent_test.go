package ringbuf

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

const (
	streamRecords = 10000
	streamBytes   = 1 << 15 // of the ring's data
	childVariable = "RINGBUF_TEST_CHILD"
)

func streamRecord(serial int) []byte { return pattern(serial, serial*37%700) }

func produce(ctx context.Context, w *Writer) error {
	for serial := 0; serial < streamRecords && ctx.Err() == nil; {
		content := streamRecord(serial)
		record, err := w.Reserve(len(content))
		if errors.Is(err, ErrFull) {
			runtime.Gosched()
			continue
		} else if err != nil {
			return err
		}
		copy(record, content)
		w.Publish()
		serial++
	}
	return ctx.Err()
}

func consume(ctx context.Context, r *Reader) error {
	for serial := 0; serial < streamRecords && ctx.Err() == nil; {
		record, err := r.Next()
		if errors.Is(err, ErrEmpty) {
			runtime.Gosched()
			continue
		} else if err != nil {
			return err
		}
		if !bytes.Equal(record, streamRecord(serial)) {
			return fmt.Errorf("record %d is %x", serial, record)
		}
		r.Release()
		serial++
	}
	return ctx.Err()
}

// The race detector sees heap memory, and not mappings.
func TestTwoGoroutines(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
	defer cancel()
	e := newEnds(t, streamBytes)
	produced := make(chan error, 1)
	go func() { produced <- produce(ctx, e.w) }()
	require.NoError(t, consume(ctx, e.r))
	assert.NoError(t, <-produced)
}

// mapRing maps a file whose first page is the reader's, and whose rest is the
// writer's. An end can write only its own part.
func mapRing(t *testing.T, fd, headProtection, dataProtection int) Memory {
	t.Helper()
	page := os.Getpagesize()
	mapPart := func(offset, sizeBytes, protection int) []byte {
		part, err := unix.Mmap(fd, int64(offset), sizeBytes, unix.PROT_READ|protection, unix.MAP_SHARED)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, unix.Munmap(part)) })
		return part
	}
	written := mapPart(page, page+streamBytes, dataProtection)
	return Memory{Head: mapPart(0, page, headProtection)[:8], Tail: written[:8], Data: written[page:]}
}

func TestTwoProcesses(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Timeout)
	defer cancel()
	if os.Getenv(childVariable) != "" {
		w, err := NewWriter(mapRing(t, 3, 0, unix.PROT_WRITE))
		require.NoError(t, err)
		require.NoError(t, produce(ctx, w))
		return
	}
	fd, err := unix.MemfdCreate("ring", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fd), "ring")
	defer file.Close()
	require.NoError(t, file.Truncate(int64(2*os.Getpagesize()+streamBytes)))
	r, err := NewReader(mapRing(t, fd, unix.PROT_WRITE, 0))
	require.NoError(t, err)

	var child *exec.Cmd
	start := func(command ...string) error {
		child = exec.CommandContext(ctx, command[0], append(command[1:], "-test.run=^"+t.Name()+"$")...)
		child.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
		child.ExtraFiles, child.Stdout = []*os.File{file}, new(bytes.Buffer)
		return child.Start()
	}
	if err = start(os.Args[0]); errors.Is(err, unix.ENOEXEC) { // this binary runs under qemu
		err = start(map[string]string{"s390x": "qemu-s390x", "arm64": "qemu-aarch64"}[runtime.GOARCH], os.Args[0])
	}
	require.NoError(t, err)
	assert.NoError(t, consume(ctx, r))
	assert.NoError(t, child.Wait(), "%s", child.Stdout)
}
