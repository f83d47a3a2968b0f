package connections

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Event is what a connection can be watched for. A connection that breaks counts as any event.
type Event uint32

// The events.
const (
	Nothing Event = 0
	HangUp  Event = unix.EPOLLRDHUP // the peer will send no more, though bytes may still be unread
	Input   Event = unix.EPOLLIN    // a read would not block
)

// LookOutFor has [Session.Notice] called once when an event happens, or if the event has happened
// already. The event replaces the one before. LookOutFor wakes no thread.
func (c *Conn) LookOutFor(event Event) {
	_ = c.lookout.change(unix.EPOLL_CTL_MOD, c, event) // a change fails only if the connection is closed
}

// lookout watches the sockets of a server's connections, in an epoll instance that Go's poller watches.
type lookout struct {
	fd   int
	file *os.File
	raw  syscall.RawConn

	mu       sync.Mutex
	notices  map[int32]func() // by post
	lastPost int32
}

func newLookout() (*lookout, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	l := &lookout{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), notices: map[int32]func(){}}
	l.raw, _ = l.file.SyscallConn() // SyscallConn fails only for a nil file
	return l, nil
}

// add watches a connection for [Nothing], until remove.
func (l *lookout) add(c *Conn, notice func()) error {
	l.mu.Lock()
	l.lastPost++
	for l.notices[l.lastPost] != nil { // the numbers have come round
		l.lastPost++
	}
	c.lookout, c.post = l, l.lastPost
	l.notices[c.post] = notice
	l.mu.Unlock()
	return l.change(unix.EPOLL_CTL_ADD, c, Nothing)
}

// remove leaves the socket to the kernel, which forgets a socket that is closed.
func (l *lookout) remove(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.notices, c.post)
}

// change relies on the lookout being closed only after its connections' sessions have ended.
func (l *lookout) change(operation int, c *Conn, event Event) (err error) {
	closed := c.raw.Control(func(fd uintptr) {
		setting := unix.EpollEvent{Events: uint32(event) | unix.EPOLLONESHOT, Fd: c.post}
		err = os.NewSyscallError("epoll_ctl", unix.EpollCtl(l.fd, operation, int(fd), &setting))
	})
	return errors.Join(closed, err)
}

// run gives notice of events until the lookout is closed.
func (l *lookout) run() {
	var events [64]unix.EpollEvent
	_ = l.raw.Read(func(fd uintptr) (done bool) {
		for {
			count := readyEvents(fd, events[:])
			for _, event := range events[:count] {
				l.mu.Lock()
				notice := l.notices[event.Fd]
				l.mu.Unlock()
				if notice != nil {
					notice()
				}
			}
			if count < len(events) {
				return false
			}
		}
	})
}
