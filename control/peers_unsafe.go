package control

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// peerGroups returns the supplementary groups that a socket's peer had when it connected.
func peerGroups(fd uintptr) (groups []int) {
	gids, size := make([]uint32, 64), uint32(4*64)
	for {
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&gids[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno == 0 {
			break
		} else if errno != unix.ERANGE || int(size) <= 4*len(gids) {
			return nil
		}
		gids = make([]uint32, size/4)
	}
	for _, gid := range gids[:size/4] {
		groups = append(groups, int(gid))
	}
	return groups
}
