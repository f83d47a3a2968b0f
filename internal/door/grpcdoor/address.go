package grpcdoor

import (
	"context"
	"net"

	"google.golang.org/grpc/peer"

	"github.com/tensorduct/tensorduct/internal/connections"
)

// addressedListener's connections can be found from a handler's context, by [connOf].
type addressedListener struct{ net.Listener }

func (l addressedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return addressedConn{conn.(*connections.Conn)}, nil
}

type addressedConn struct{ *connections.Conn }

func (c addressedConn) RemoteAddr() net.Addr { return connAddress{c.Conn.RemoteAddr(), c.Conn} }

type connAddress struct {
	net.Addr
	conn *connections.Conn
}

func connOf(ctx context.Context) *connections.Conn {
	p, _ := peer.FromContext(ctx)
	return p.Addr.(connAddress).conn
}
