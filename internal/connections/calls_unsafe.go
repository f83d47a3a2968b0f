package connections

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// mostVectors is the kernel's IOV_MAX.
const mostVectors = 1024

// appendVectors describes as many of the parts as one system call takes.
func appendVectors(vectors []unix.Iovec, parts [][]byte) []unix.Iovec {
	for _, part := range parts[:min(len(parts), mostVectors)] {
		vector := unix.Iovec{Base: unsafe.SliceData(part)}
		vector.SetLen(len(part))
		vectors = append(vectors, vector)
	}
	return vectors
}

// transfer is sendmsg or recvmsg on a socket that never blocks. The wrappers in x/sys tell the
// scheduler that they may block, which wakes its monitor thread.
func transfer(call, fd uintptr, vectors []unix.Iovec) (int, unix.Errno) {
	header := unix.Msghdr{Iov: unsafe.SliceData(vectors)}
	header.SetIovlen(len(vectors))
	var flags uintptr
	if call == unix.SYS_SENDMSG {
		flags = unix.MSG_NOSIGNAL
	}
	for {
		count, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(&header)), flags)
		if errno != unix.EINTR {
			return int(count), errno
		}
	}
}

// readyEvents is epoll_wait with no wait, and raw for the same reason.
func readyEvents(epoll uintptr, events []unix.EpollEvent) int {
	for {
		count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
		if errno == 0 {
			return int(count)
		} else if errno != unix.EINTR {
			return 0
		}
	}
}
