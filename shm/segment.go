package shm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	mmap "github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"
)

// Access is what other processes may do with a segment.
type Access int

// The kinds of access.
const (
	ReadWrite Access = iota
	ReadOnly
)

const sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW

// Segment is one mapped piece of shared memory. It is safe for concurrent use.
// It counts its holders: the mapping lasts until [Segment.Close] has been called
// once, and once more for every [Segment.Retain].
type Segment struct {
	file    *os.File
	mapping mmap.MMap
	holders atomic.Int64
	region  bool

	alive context.Context
	end   context.CancelFunc

	mu        sync.Mutex
	protected mmap.MMap // a second mapping that faults on a write, made on demand
}

// Create makes a segment of sizeBytes, header included, zero after the header.
// Pages take memory only once touched. The creator may always write; with
// [ReadOnly], the kernel lets nobody else.
func Create(sizeBytes int, peers Access) (*Segment, error) {
	if sizeBytes < HeaderSize {
		return nil, fmt.Errorf("a segment of %d bytes has no room for its %d-byte header", sizeBytes, HeaderSize)
	}
	fd, err := unix.MemfdCreate("tensorduct", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "segment")
	if err := file.Truncate(int64(sizeBytes)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	s, err := mapFile(file, sizeBytes, mmap.RDWR)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	writeHeader(s.mapping)
	seals := sizeSeals | unix.F_SEAL_SEAL
	if peers == ReadOnly {
		seals |= unix.F_SEAL_FUTURE_WRITE
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, seals); err != nil {
		s.Close()
		return nil, fmt.Errorf("sealing a segment: %w", err)
	}
	return s, nil
}

// Open checks and maps a segment that another process made. It takes over file,
// even when it fails.
func Open(file *os.File, access Access) (s *Segment, err error) {
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	// The seals come first: only they make the size that is read next final.
	if seals, err := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0); err != nil || seals&sizeSeals != sizeSeals {
		return nil, ErrNotSealed
	}
	// A file of huge pages faults when none is free.
	if system := new(unix.Statfs_t); unix.Fstatfs(int(file.Fd()), system) != nil || system.Type != unix.TMPFS_MAGIC {
		return nil, fmt.Errorf("%w, in ordinary pages", ErrNotSealed)
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var header [HeaderSize]byte
	if _, err := file.ReadAt(header[:], 0); err != nil {
		return nil, fmt.Errorf("%w: reading it from a file of %d bytes: %w", ErrBadHeader, info.Size(), err)
	}
	if err := checkHeader(header, info.Size()); err != nil {
		return nil, err
	}
	if access == ReadOnly {
		return mapFile(file, int(info.Size()), mmap.RDONLY)
	}
	return mapFile(file, int(info.Size()), mmap.RDWR)
}

func mapFile(file *os.File, sizeBytes, protection int) (*Segment, error) {
	mapping, err := mmap.MapRegion(file, sizeBytes, protection, 0, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping a segment of %d bytes: %w", sizeBytes, err)
	}
	s := &Segment{file: file, mapping: mapping}
	s.alive, s.end = context.WithCancel(context.Background())
	s.holders.Store(1)
	return s, nil
}

// Bytes returns the whole segment, header included.
func (s *Segment) Bytes() []byte { return s.mapping }

// Protected returns the same memory as [Segment.Bytes] at another address, where
// a write faults.
func (s *Segment) Protected() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.protected == nil {
		mapping, err := mmap.MapRegion(s.file, len(s.mapping), mmap.RDONLY, 0, 0)
		if err != nil {
			return nil, fmt.Errorf("mapping a segment of %d bytes read-only: %w", len(s.mapping), err)
		}
		s.protected = mapping
	}
	return s.protected, nil
}

// File returns the descriptor to pass to another process. The segment still owns it.
func (s *Segment) File() *os.File { return s.file }

// Retain adds a holder. The caller must be one already.
func (s *Segment) Retain() { s.holders.Add(1) }

// Close removes a holder, and unmaps the segment after the last. Touching its
// bytes after that faults.
func (s *Segment) Close() {
	switch holders := s.holders.Add(-1); {
	case holders > 0:
		return
	case holders < 0:
		panic("shm: segment closed more often than it was held")
	}
	// Unmapping a whole mapping and closing a memfd have no failure to report.
	_ = s.mapping.Unmap()
	if s.protected != nil {
		_ = s.protected.Unmap()
	}
	_ = s.file.Close()
	s.end()
}

// AfterClose runs f in a goroutine of its own once the segment is unmapped,
// unless stop is called first.
func (s *Segment) AfterClose(f func()) (stop func() bool) { return context.AfterFunc(s.alive, f) }

// discard gives a range's pages back to the kernel. It reads as zeros afterwards.
func (s *Segment) discard(offset, sizeBytes int) {
	// This fails only on a write seal, which F_SEAL_SEAL keeps off a heap's segments.
	_ = unix.Fallocate(int(s.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(offset), int64(sizeBytes))
}
