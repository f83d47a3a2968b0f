package shm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// maxFiles is the most descriptors that one message may carry.
const maxFiles = 8

// ErrWouldBlock means that the socket has no message to read, or no room for one.
var ErrWouldBlock = errors.New("socket is not ready")

// SocketPair returns the two ends of a Unix socket that keeps message
// boundaries, for [Send] and [Receive].
func SocketPair() (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// Send sends a message of at least one byte, with copies of up to 8 descriptors.
// It never waits: it returns [ErrWouldBlock] if the peer is far behind, and
// [io.EOF] if the peer is gone. With no files it does not allocate. The socket
// must not be closed during the call.
func Send(socket *os.File, message []byte, files ...*os.File) error {
	if len(message) == 0 || len(files) > maxFiles {
		return fmt.Errorf("cannot send %d bytes with %d descriptors: a message has 1 byte or more and at most %d",
			len(message), len(files), maxFiles)
	}
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	_, _, _, errno := transfer(unix.SYS_SENDMSG, socket, message, rights, unix.MSG_NOSIGNAL)
	runtime.KeepAlive(files)
	return socketError("sendmsg", errno)
}

// Receive reads one message into buffer, dropping what does not fit, and returns
// its descriptors, which the caller must close. It waits up to timeout, which may
// be zero, then returns [ErrWouldBlock]; it returns [io.EOF] if the peer is gone.
// A message with no files does not allocate. The socket must not be closed during
// the call.
func Receive(socket *os.File, buffer []byte, timeout time.Duration) (n int, files []*os.File, err error) {
	if timeout > 0 {
		awaitReadable(socket, time.Now().Add(timeout))
	}
	var space rightsBuffer
	n, rightsBytes, flags, errno := transfer(unix.SYS_RECVMSG, socket, buffer, space.bytes(), unix.MSG_CMSG_CLOEXEC)
	if errno == unix.ECONNRESET {
		// The peer left our messages unread. The kernel says so once, ahead of the peer's own.
		return Receive(socket, buffer, 0)
	} else if errno != 0 {
		return 0, nil, socketError("recvmsg", errno)
	}
	if rightsBytes > 0 {
		files = filesOf(append([]byte(nil), space.bytes()[:rightsBytes]...))
	}
	switch {
	case flags&unix.MSG_CTRUNC != 0:
		err = errors.New("a message's descriptors were lost: this process is at its limit of open files")
	case len(files) > maxFiles:
		err = fmt.Errorf("a message has %d descriptors, more than %d", len(files), maxFiles)
	case n == 0 && flags&unix.MSG_TRUNC == 0:
		err = io.EOF
	default:
		return n, files, nil
	}
	for _, file := range files {
		_ = file.Close()
	}
	return 0, nil, err
}

func awaitReadable(socket *os.File, deadline time.Time) {
	fds := []unix.PollFd{{Fd: int32(socket.Fd()), Events: unix.POLLIN}}
	for {
		left := unix.NsecToTimespec(max(0, time.Until(deadline).Nanoseconds()))
		if _, err := unix.Ppoll(fds, &left, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

func filesOf(control []byte) (files []*os.File) {
	// The kernel wrote these messages, so they parse; one of another type has no rights.
	messages, _ := unix.ParseSocketControlMessage(control)
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	return files
}

func socketError(call string, errno unix.Errno) error {
	switch errno {
	case 0:
		return nil
	case unix.EAGAIN:
		return ErrWouldBlock
	case unix.EPIPE, unix.ECONNRESET:
		return io.EOF
	}
	return os.NewSyscallError(call, errno)
}
