package shm

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ledger lets the budgets of several processes keep to one limit together. Its file
// has the limits, then an entry for each process: the bytes that it holds, and whether it
// waits for more. A process owns an entry by a lock on it, which ends with the process.
// docs/format.md specifies it. Its budget's lock guards it.
type ledger struct {
	file        *os.File
	budgetBytes int   // what the processes may hold with no overdraft
	entry       int64 // its offset

	othersBytes int // what the other processes held at readAt
	readAt      time.Time
}

const entryBytes = 16

// readingLife is how long a reading of the ledger serves those who only ask about it.
const readingLife = 2 * time.Millisecond

// NewLedger returns the file through which budgets share a limit. See [Budget.Join].
func NewLedger(limitBytes int) (*os.File, error) {
	return newLedger(roundUp(limitBytes, pageSize), 0)
}

func newLedger(limitBytes, budgetBytes int) (*os.File, error) {
	fd, err := unix.MemfdCreate("tensorduct-ledger", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "ledger")
	if err := writeEntry(file, 0, limitBytes, budgetBytes); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Share makes a ledger with the budget's limit and overdraft, and joins it. Budgets
// that join the ledger later take on that overdraft.
func (b *Budget) Share() (*os.File, error) {
	file, err := newLedger(b.limit+b.overdraft, b.limit)
	if err != nil {
		return nil, err
	}
	if err := b.Join(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Join holds the budget to a ledger's limit as well as to its own. Call it before
// the first allocation, once in a process, and keep the file open.
func (b *Budget) Join(file *os.File) error {
	var header [entryBytes]byte
	if _, err := file.ReadAt(header[:], 0); err != nil {
		return err
	}
	limit, budget := int(binary.LittleEndian.Uint64(header[:])), int(binary.LittleEndian.Uint64(header[8:]))
	l := &ledger{file: file, budgetBytes: limit}
	if budget != 0 {
		l.budgetBytes, b.overdraft = budget, limit-budget
	}
	for l.entry = entryBytes; ; l.entry += entryBytes {
		err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: l.entry, Len: entryBytes})
		if err == nil {
			b.ledger = l
			return writeEntry(file, l.entry, 0, 0)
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

func writeEntry(file *os.File, offset int64, first, second int) error {
	var entry [entryBytes]byte
	binary.LittleEndian.PutUint64(entry[:], uint64(first))
	binary.LittleEndian.PutUint64(entry[8:], uint64(second))
	_, err := file.WriteAt(entry[:], offset)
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

// read brings othersBytes up to date, and reports whether another process waits for memory.
func (l *ledger) read() (anyWaiting bool) {
	l.othersBytes, l.readAt = 0, time.Now()
	l.each(func(_, held int, waiting bool) {
		l.othersBytes += held
		anyWaiting = anyWaiting || waiting
	})
	return anyWaiting
}

// claim returns by how much growing would pass the ledger's budget and an allowance, which
// may be negative. If growing would not, the bytes are this process's. Writing comes before
// reading, so two claims cannot both miss the other.
func (b *Budget) claim(sizeBytes, allowanceBytes int) (over int) {
	if b.ledger == nil {
		return 0
	}
	b.publish(sizeBytes)
	b.ledger.read()
	over = b.held + sizeBytes + b.ledger.othersBytes - b.ledger.budgetBytes - allowanceBytes
	if over > 0 {
		b.publish(0)
	}
	return over
}

func (b *Budget) publish(extraBytes int) {
	if b.ledger != nil {
		waiting := min(len(b.waiters), 1)
		_ = writeEntry(b.ledger.file, b.ledger.entry, b.held+extraBytes, waiting) // its page is already there
	}
}

// wanted reports whether warm memory is in the way: another process waits, or the ledger is overdrawn.
func (b *Budget) wanted() bool {
	if b.ledger == nil {
		return false
	}
	anyWaiting := b.ledger.read()
	return anyWaiting || b.held+b.ledger.othersBytes > b.ledger.budgetBytes
}
