package shm

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rightsBuffer is aligned room for one control message of maxFiles descriptors.
type rightsBuffer [(unix.SizeofCmsghdr + 4*maxFiles + 7) / 8]uint64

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
	return int(count), int(header.Controllen), header.Flags, errno
}
