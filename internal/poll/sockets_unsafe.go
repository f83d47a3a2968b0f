package poll

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socketSet waits for any of an endpoint's sockets and bells, or for an alarm. The poller's lock
// guards it, but for wait, runListener and close.
//
// The sockets are in one epoll instance, on which a sleeper blocks. The listener blocks on a
// second instance, which watches the first only while it is told to. So the sockets pass
// between the two by a system call that wakes no thread. Go's own poller watches both
// instances, so a blocked goroutine holds no thread.
//
// The system calls here never block, and are raw for the reason given at shm's transfer.
type socketSet struct {
	inner, outer epoll
	listening    bool // outer watches inner

	alarm   int           // a timerfd in inner, since Go's timers are no finer than a tick
	alarmAt time.Duration // zero if the alarm is off

	waiting, peeking eventBuffer // the sleeper's, and the listener's
	fillWaiting      func(uintptr) bool
}

// epoll is an instance that Go's poller watches.
type epoll struct {
	fd   int
	file *os.File
	raw  syscall.RawConn
}

type eventBuffer struct {
	events [32]unix.EpollEvent
	count  int
}

// readySockets is valid until the next call of the method that returned it.
type readySockets []unix.EpollEvent

func (r readySockets) has(fd int32) bool {
	for i := range r {
		if r[i].Fd == fd {
			return true
		}
	}
	return false
}

func newSocketSet() (*socketSet, error) {
	alarm, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	s := &socketSet{alarm: alarm, listening: true}
	s.fillWaiting = s.waiting.fill // bound once, so that wait does not allocate
	err = errors.Join(s.inner.open(), s.outer.open())
	if err == nil {
		// The alarm is edge-triggered, so that it needs no reading.
		err = errors.Join(s.inner.change(unix.EPOLL_CTL_ADD, alarm, unix.EPOLLIN|unix.EPOLLET),
			s.outer.change(unix.EPOLL_CTL_ADD, s.inner.fd, unix.EPOLLIN))
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (e *epoll) open() (err error) {
	e.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	if err := unix.SetNonblock(e.fd, true); err != nil {
		return errors.Join(err, unix.Close(e.fd))
	}
	e.file = os.NewFile(uintptr(e.fd), "epoll")
	// Setting a deadline fails if Go's poller did not take the descriptor.
	if err := e.file.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	e.raw, err = e.file.SyscallConn()
	return err
}

func (e *epoll) change(operation, fd int, events uint32) error {
	event := unix.EpollEvent{Events: events, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(e.fd, operation, fd, &event))
}

// fill collects events with no wait, and reports whether a wait is over.
func (b *eventBuffer) fill(fd uintptr) bool {
	count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&b.events)), uintptr(len(b.events)), 0, 0, 0)
	if errno != 0 {
		b.count = 0
		return true
	}
	b.count = int(count)
	return b.count > 0
}

func (s *socketSet) add(socket int32) error {
	return s.inner.change(unix.EPOLL_CTL_ADD, int(socket), unix.EPOLLIN)
}

// addBell has each ring reported once. Whoever gets that report must act on it.
func (s *socketSet) addBell(bell int32) error {
	return s.inner.change(unix.EPOLL_CTL_ADD, int(bell), unix.EPOLLIN|unix.EPOLLET)
}

// remove must come before closing the descriptor, of which another process may have a copy.
func (s *socketSet) remove(fd int32) { _ = s.inner.change(unix.EPOLL_CTL_DEL, int(fd), 0) }

// wait blocks until a socket is readable, the alarm rings, or interrupt or close is
// called. One goroutine at a time may be in it.
func (s *socketSet) wait() readySockets {
	if s.inner.raw.Read(s.fillWaiting) != nil {
		return nil
	}
	return s.waiting.events[:s.waiting.count]
}

// interrupt ends the current wait, and every later wait until resume.
func (s *socketSet) interrupt() { _ = s.inner.file.SetReadDeadline(time.Unix(1, 0)) }

func (s *socketSet) resume() { _ = s.inner.file.SetReadDeadline(time.Time{}) }

// setAlarm ends a wait at a time as read by [Now]. Zero turns the alarm off.
func (s *socketSet) setAlarm(at time.Duration) {
	if at == s.alarmAt {
		return
	}
	now := Now()
	hasRung := s.alarmAt <= now
	s.alarmAt = at
	var setting unix.ItimerSpec
	if at != 0 {
		setting.Value = unix.NsecToTimespec(int64(max(at-now, 1)))
	} else if hasRung {
		return
	}
	_ = unix.TimerfdSettime(s.alarm, 0, &setting, nil) // it fails only on a bad argument
}

// peek returns the sockets that are readable now.
func (s *socketSet) peek() readySockets {
	s.peeking.fill(uintptr(s.inner.fd))
	return s.peeking.events[:s.peeking.count]
}

// setListening says whether a readable socket wakes the listener.
func (s *socketSet) setListening(on bool) {
	if on == s.listening {
		return
	}
	s.listening = on
	var events uint32
	if on {
		events = unix.EPOLLIN
	}
	_ = s.outer.change(unix.EPOLL_CTL_MOD, s.inner.fd, events) // a change needs no memory, and cannot fail
}

// runListener calls serve for as long as it is listening and a socket is readable. It
// returns once the set is closed, or serve reports so.
func (s *socketSet) runListener(serve func() (open bool)) {
	var events eventBuffer
	_ = s.outer.raw.Read(func(outer uintptr) (done bool) {
		for serve() {
			// Only a look that finds nothing takes inner off the kernel's ready list.
			// While inner is on that list, setListening wakes nobody.
			if !events.fill(outer) {
				return false
			}
		}
		return true
	})
}

// close waits for the sleeper and the listener to let go of the set.
func (s *socketSet) close() {
	_ = s.outer.file.Close()
	_ = s.inner.file.Close()
	_ = unix.Close(s.alarm)
}
