package control

import (
	"context"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// peerListener admits this user and root, and gives connections a peerAddress.
// Closing it ends the reads on them, so a silent client cannot hold up a shutdown.
type peerListener struct {
	net.Listener
	open context.Context
	end  context.CancelFunc
}

func newPeerListener(listener net.Listener) peerListener {
	open, end := context.WithCancel(context.Background())
	return peerListener{listener, open, end}
}

func (l peerListener) Close() error {
	defer l.end()
	return l.Listener.Close()
}

func (l peerListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		unixConn := conn.(*net.UnixConn)
		if peer, err := peerOf(unixConn); err == nil && admitted(int(peer.Uid), os.Geteuid()) {
			unwatch := context.AfterFunc(l.open, func() { _ = unixConn.CloseRead() })
			return peerConn{unixConn, peerAddress(peer.Pid), unwatch}, nil
		}
		_ = conn.Close()
	}
}

func admitted(peerUID, ownUID int) bool { return peerUID == 0 || peerUID == ownUID }

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	if err := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); err != nil {
		return nil, err
	}
	return peer, err
}

type peerConn struct {
	*net.UnixConn
	peer    peerAddress
	unwatch func() bool
}

func (c peerConn) Close() error {
	c.unwatch()
	return c.UnixConn.Close()
}

func (c peerConn) RemoteAddr() net.Addr { return c.peer }

// peerAddress is a pid. As an address, gRPC carries it to the handlers.
type peerAddress int32

func (peerAddress) Network() string  { return "unix" }
func (a peerAddress) String() string { return fmt.Sprintf("pid %d", int32(a)) }
