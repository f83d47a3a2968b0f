package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Beside the gRPC socket at a path, the daemon keeps two files.
const (
	brokerSuffix = ".fd"
	lockSuffix   = ".lock"
)

// maxSocketPath is what a Unix socket's address holds, less the broker's suffix.
const maxSocketPath = 107 - len(brokerSuffix)

// DefaultSocket returns the daemon's socket: $TENSORDUCT_SOCKET if set, or else
// control.sock in a directory private to the user, $XDG_RUNTIME_DIR/tensorduct
// or /tmp/tensorduct-UID.
func DefaultSocket() string {
	return cmp.Or(os.Getenv("TENSORDUCT_SOCKET"), filepath.Join(privateDir(), "control.sock"))
}

func privateDir() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "tensorduct")
	}
	return fmt.Sprintf("/tmp/tensorduct-%d", os.Geteuid())
}

// resolveSocket applies the default, and makes the path independent of the
// working directory.
func resolveSocket(socket string) (string, error) {
	socket, err := filepath.Abs(cmp.Or(socket, DefaultSocket()))
	if err == nil && len(socket) > maxSocketPath {
		err = fmt.Errorf("socket path %q has %d bytes, the limit is %d", socket, len(socket), maxSocketPath)
	}
	return socket, err
}

// checkPrivate refuses the default directory if someone else has made it, as
// anyone can under /tmp. A directory that the user chose is the user's affair.
func checkPrivate(socket string) error {
	dir := filepath.Dir(socket)
	if dir != privateDir() {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Lstat(dir, &stat); err != nil {
		return &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() || stat.Mode&0o077 != 0 {
		return fmt.Errorf("%q must be a directory of user %d with mode 0700; remove it, or set TENSORDUCT_SOCKET", dir, os.Geteuid())
	}
	return nil
}

// lockSocket makes this process the only daemon at a path, until it closes the
// file or dies. The file stays behind: removing it would race with the next start.
func lockSocket(socket string, a access) (*os.File, error) {
	mode := os.FileMode(0o700)
	if !a.private() {
		if mode = 0o755; filepath.Dir(socket) == privateDir() {
			return nil, fmt.Errorf("no other user can reach %q; give --socket a path outside it", privateDir())
		}
	}
	if err := os.MkdirAll(filepath.Dir(socket), mode); err != nil {
		return nil, err
	}
	if err := checkPrivate(socket); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(socket+lockSuffix, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return lock, nil
	}
	_ = lock.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another daemon is serving %q", socket)
	}
	return nil, fmt.Errorf("locking %q: %w", lock.Name(), err)
}

// listen listens at path, in place of a stale socket.
func listen(network, path string, a access) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%q exists and is not a socket", path)
		}
		conn, err := net.Dial(network, path)
		if err == nil {
			_ = conn.Close()
		}
		if err == nil || errors.Is(err, unix.EPROTOTYPE) || errors.Is(err, unix.EAGAIN) {
			return nil, fmt.Errorf("another program is listening on %q", path)
		} else if !errors.Is(err, unix.ECONNREFUSED) {
			return nil, fmt.Errorf("cannot tell whether %q is in use: %w", path, err)
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	// The file takes its mode from the socket, so it starts out closed to others.
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	listener, err := config.Listen(context.Background(), network, path)
	if err != nil {
		return nil, err
	}
	if a.gid >= 0 {
		if err := os.Lchown(path, -1, a.gid); err != nil {
			return nil, errors.Join(fmt.Errorf("the daemon's user must be in the socket's group: %w", err), listener.Close())
		}
	}
	if !a.private() {
		if err := os.Chmod(path, a.socketMode()); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return newPeerListener(listener, a), nil
}
