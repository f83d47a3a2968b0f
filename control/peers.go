package control

import (
	"context"
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

// peerListener admits some users, and gives connections a peerAddress.
// Closing it ends the reads on them, so a silent client cannot hold up a shutdown.
type peerListener struct {
	net.Listener
	access access
	open   context.Context
	end    context.CancelFunc
}

func newPeerListener(listener net.Listener, a access) peerListener {
	open, end := context.WithCancel(context.Background())
	return peerListener{listener, a, open, end}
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
		peer, groups, err := peerOf(unixConn)
		if err == nil && l.access.admits(int(peer.Uid), groups) {
			unwatch := context.AfterFunc(l.open, func() { _ = unixConn.CloseRead() })
			return peerConn{unixConn, peerAddress(peer.Pid), unwatch}, nil
		} else if err == nil && l.Addr().Network() == "unixpacket" {
			_, _ = conn.Write(append([]byte{answerRefused}, notAdmitted(int(peer.Uid))...)) // a new socket has room
		}
		_ = conn.Close()
	}
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, groups []int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	if err := raw.Control(func(fd uintptr) {
		if peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			groups = append(peerGroups(fd), int(peer.Gid))
		}
	}); err != nil {
		return nil, nil, err
	}
	return peer, groups, err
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
