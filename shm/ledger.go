package shm

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// ledger lets the budgets of several processes keep to one limit together. Its file
// has the limit, then an entry for each process: the bytes that it holds, and whether it
// waits for more. A process owns an entry by a lock on it, which ends with the process.
// docs/format.md specifies it. Its budget's lock guards it.
type ledger struct {
	file  *os.File
	limit int
	entry int64 // its offset
}

const entryBytes = 16

// NewLedger returns the file through which budgets share a limit. See [Budget.Join].
func NewLedger(limitBytes int) (*os.File, error) {
	fd, err := unix.MemfdCreate("tensorduct-ledger", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	l := ledger{file: os.NewFile(uintptr(fd), "ledger")}
	if err := l.write(roundUp(limitBytes, pageSize), false); err != nil {
		return nil, errors.Join(err, l.file.Close())
	}
	return l.file, nil
}

// Join holds the budget to a ledger's limit as well as to its own. Call it before
// the first allocation, once in a process, and keep the file open.
func (b *Budget) Join(file *os.File) error {
	var header [8]byte
	if _, err := file.ReadAt(header[:], 0); err != nil {
		return err
	}
	l := &ledger{file: file, limit: int(binary.LittleEndian.Uint64(header[:]))}
	for l.entry = entryBytes; ; l.entry += entryBytes {
		err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: l.entry, Len: entryBytes})
		if err == nil {
			b.ledger = l
			return l.write(0, false)
		} else if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES) {
			return os.NewSyscallError("fcntl", err)
		}
	}
}

// Others returns the bytes that the other processes of its ledger hold, by pid.
func (b *Budget) Others() map[int]int {
	held := map[int]int{}
	if b.ledger != nil {
		b.ledger.each(func(pid, sizeBytes int, _ bool) { held[pid] = sizeBytes })
	}
	return held
}

func (l *ledger) write(sizeBytes int, waiting bool) error {
	var entry [entryBytes]byte
	if binary.LittleEndian.PutUint64(entry[:], uint64(sizeBytes)); waiting {
		entry[8] = 1
	}
	_, err := l.file.WriteAt(entry[:], l.entry)
	return err
}

// each visits the other live processes that hold memory or wait for it.
func (l *ledger) each(visit func(pid, sizeBytes int, waiting bool)) {
	entries, _ := io.ReadAll(io.NewSectionReader(l.file, 0, 1<<30)) // memory does not fail to read
	for at := entryBytes; at+entryBytes <= len(entries); at += entryBytes {
		size, waiting := int(binary.LittleEndian.Uint64(entries[at:])), entries[at+8] != 0
		owner := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(at), Len: entryBytes}
		if (size > 0 || waiting) && unix.FcntlFlock(l.file.Fd(), unix.F_GETLK, &owner) == nil && owner.Type != unix.F_UNLCK {
			visit(int(owner.Pid), size, waiting)
		}
	}
}

// claim returns by how much growing would pass the ledger's limit. If it would not, the
// bytes are this process's. Writing comes before reading, so two claims cannot both miss the other.
//
// The last quarter is not for a heap that has other blocks out. So the first steps of a
// pipeline leave the later ones room to make the outputs that let those blocks go.
func (b *Budget) claim(sizeBytes int, hasOthers bool) (over int) {
	if b.ledger == nil {
		return 0
	}
	b.publish(sizeBytes)
	over = b.held + sizeBytes - b.ledger.limit
	if hasOthers {
		over += b.ledger.limit / 4
	}
	b.ledger.each(func(_, held int, _ bool) { over += held })
	if over > 0 {
		b.publish(0)
	}
	return over
}

func (b *Budget) publish(extraBytes int) {
	if b.ledger != nil {
		_ = b.ledger.write(b.held+extraBytes, len(b.waiters) > 0) // its page is already there
	}
}

// wanted reports whether another process waits for memory.
func (b *Budget) wanted() (wanted bool) {
	if b.ledger != nil {
		b.ledger.each(func(_, _ int, waiting bool) { wanted = wanted || waiting })
	}
	return wanted
}
