package shm

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// kernelMaxFiles is SCM_MAX_FD, the most descriptors that Linux puts in a message.
const kernelMaxFiles = 253

// rightsBuffer is aligned room for the descriptors of any message. With less,
// qemu would leave open those that do not fit, and not say so.
type rightsBuffer [(unix.SizeofCmsghdr + 4*kernelMaxFiles + 7) / 8]uint64

func (b *rightsBuffer) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(b)), 8*len(b)) }

// transfer is sendmsg or recvmsg. The wrappers in x/sys allocate, and tell the
// scheduler that they may block, which wakes its monitor thread. Every wake-up of
// a sleeping peer comes through here, and never blocks.
func transfer(call uintptr, socket *os.File, data, control []byte, flags uintptr) (n, controlBytes int, outFlags int32, errno unix.Errno) {
	vector := unix.Iovec{Base: unsafe.SliceData(data)}
	vector.SetLen(len(data))
	header := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: unsafe.SliceData(control)}
	header.SetControllen(len(control))
	count, _, errno := unix.RawSyscall(call, socket.Fd(), uintptr(unsafe.Pointer(&header)), flags|unix.MSG_DONTWAIT)
	runtime.KeepAlive(socket)
	return int(count), int(header.Controllen), header.Flags, errno
}
