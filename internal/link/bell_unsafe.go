package link

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
)

// A bell is an eventfd that stands in for wakes on the socket. After a pause the kernel's socket code is
// out of the caches, and sending and receiving one byte takes a fifth of a call's time. A bell is
// never read, and is rung by adding zero, which does not block however often the bell rings.

// offerBell passes the peer a bell for this end to ring. If that fails, wakes go on the socket.
func (l *Link) offerBell() {
	fd, err := unix.Eventfd(1, unix.EFD_CLOEXEC) // with a count, so that it is always readable
	if err != nil {
		return
	}
	bell := os.NewFile(uintptr(fd), "bell")
	if shm.Send(l.socket, []byte{wire.MessageBell}, bell) != nil {
		_ = bell.Close()
		return
	}
	l.ownBell = bell
}

// acceptBell takes over the bell that the peer rings.
func (l *Link) acceptBell(bell *os.File) error {
	if l.peerBell != nil {
		_ = bell.Close()
		return wire.Violation("a second bell")
	}
	l.peerBell = bell
	if err := l.endpoint.Poller.AddBell(l, bell); err != nil {
		return wire.Violation("a bell that cannot be watched: %w", err)
	}
	return nil
}

// ringBell is raw for the reason given at shm's transfer.
func (l *Link) ringBell() {
	var zero uint64
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, l.ownBell.Fd(), uintptr(unsafe.Pointer(&zero)), unsafe.Sizeof(zero))
}
