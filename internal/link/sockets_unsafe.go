package link

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socketSet waits for any of an endpoint's sockets. It is an epoll instance that
// Go's own poller watches, so a sleeping goroutine holds no thread.
type socketSet struct {
	file *os.File
	raw  syscall.RawConn

	// One buffer for the sleeper, and one for the standby's tick.
	waiting, peeking eventBuffer
}

type eventBuffer struct {
	events [32]unix.EpollEvent
	count  int
	// The two forms of fill that RawConn takes, bound once so that they do not allocate.
	read    func(fd uintptr) bool
	control func(fd uintptr)
}

// readySockets is valid until the next call of the method that returned it.
type readySockets []unix.EpollEvent

func (r readySockets) has(socket *os.File) bool {
	fd := int32(socket.Fd())
	for i := range r {
		if r[i].Fd == fd {
			return true
		}
	}
	return false
}

func newSocketSet() (*socketSet, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	s := &socketSet{file: os.NewFile(uintptr(fd), "epoll")}
	// Setting a deadline fails if Go's poller did not take the descriptor.
	if err = s.file.SetReadDeadline(time.Time{}); err == nil {
		s.raw, err = s.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	s.waiting.read = s.waiting.fill
	s.peeking.control = func(fd uintptr) { s.peeking.fill(fd) }
	return s, nil
}

// fill collects events with no wait. It is a raw call for the reason given at shm's transfer.
func (b *eventBuffer) fill(fd uintptr) bool {
	count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&b.events)), uintptr(len(b.events)), 0, 0, 0)
	if b.count = int(count); errno != 0 {
		b.count = 0
	}
	return b.count > 0 || errno != 0
}

func (s *socketSet) add(socket *os.File) error { return s.change(unix.EPOLL_CTL_ADD, socket) }

// remove must come before closing the socket, of which a forked child may have a copy.
func (s *socketSet) remove(socket *os.File) { _ = s.change(unix.EPOLL_CTL_DEL, socket) }

func (s *socketSet) change(operation int, socket *os.File) (err error) {
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(socket.Fd())}
	closed := s.raw.Control(func(fd uintptr) { err = unix.EpollCtl(int(fd), operation, int(event.Fd), &event) })
	return errors.Join(closed, os.NewSyscallError("epoll_ctl", err))
}

// wait blocks until a socket is readable or interrupt is called. One goroutine
// at a time may be in it. open is false once the set is closed.
func (s *socketSet) wait() (ready readySockets, open bool) {
	err := s.raw.Read(s.waiting.read)
	if err == nil {
		return s.waiting.events[:s.waiting.count], true
	}
	return nil, s.file.SetReadDeadline(time.Time{}) == nil
}

// interrupt ends the current or the next wait.
func (s *socketSet) interrupt() { _ = s.file.SetReadDeadline(time.Unix(1, 0)) }

// peek returns the sockets that are readable now. One goroutine at a time may be in it.
func (s *socketSet) peek() readySockets {
	if s.raw.Control(s.peeking.control) != nil {
		return nil
	}
	return s.peeking.events[:s.peeking.count]
}

func (s *socketSet) close() { _ = s.file.Close() }
