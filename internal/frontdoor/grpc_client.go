package frontdoor

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	grpcstats "google.golang.org/grpc/stats"
)

// client is one gRPC connection. Closing it is the only way to take back what gRPC
// has queued for a client that does not read.
type client struct {
	*net.TCPConn
	door *Door

	mu    sync.Mutex
	users int // handlers, and the connection's writer: whatever may read a loan
	loans map[*loan]struct{}
}

type clientListener struct {
	net.Listener
	door *Door
}

func (l clientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &client{TCPConn: conn.(*net.TCPConn), door: l.door, users: 1, loans: map[*loan]struct{}{}}, nil
}

// clientAddress is how gRPC carries a client to the handlers.
type clientAddress struct {
	net.Addr
	client *client
}

func (c *client) RemoteAddr() net.Addr { return clientAddress{c.TCPConn.RemoteAddr(), c} }

func clientOf(ctx context.Context) *client {
	p, _ := peer.FromContext(ctx)
	return p.Addr.(clientAddress).client
}

// limit closes the connection after the transfer timeout, unless it is stopped.
func (c *client) limit() *time.Timer {
	return time.AfterFunc(c.door.TransferTimeout, func() { _ = c.Close() })
}

func (c *client) enter() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.users++
}

// leave has the last user end the loans that gRPC drops, unfreed, with a connection.
func (c *client) leave() {
	var dropped []*loan
	c.mu.Lock()
	if c.users--; c.users == 0 {
		dropped = slices.Collect(maps.Keys(c.loans))
	}
	c.mu.Unlock()
	for _, l := range dropped {
		l.end()
	}
}

// connectionEnds is a [grpcstats.Handler], which is how gRPC tells that a connection's writer has stopped.
type connectionEnds struct{}

func (connectionEnds) HandleConn(ctx context.Context, event grpcstats.ConnStats) {
	if _, ended := event.(*grpcstats.ConnEnd); ended {
		clientOf(ctx).leave()
	}
}

func (connectionEnds) TagConn(ctx context.Context, _ *grpcstats.ConnTagInfo) context.Context {
	return ctx
}
func (connectionEnds) TagRPC(ctx context.Context, _ *grpcstats.RPCTagInfo) context.Context {
	return ctx
}
func (connectionEnds) HandleRPC(context.Context, grpcstats.RPCStats) {}

// loan is a reply's shared memory in gRPC's hands. As a [mem.BufferPool], it hears
// when each of its buffers has been written.
type loan struct {
	buffers atomic.Int32
	end     func()
}

// lend is for a handler that has entered.
func (c *client) lend(r *reply, buffers int) *loan {
	c.door.loans.Add(1)
	l, limit := new(loan), c.limit()
	l.buffers.Store(int32(buffers))
	l.end = sync.OnceFunc(func() {
		limit.Stop()
		r.release()
		c.mu.Lock()
		delete(c.loans, l)
		c.mu.Unlock()
		c.door.loans.Add(-1)
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loans[l] = struct{}{}
	return l
}

func (*loan) Get(length int) *[]byte { return mem.NopBufferPool{}.Get(length) }

func (l *loan) Put(*[]byte) {
	if l.buffers.Add(-1) == 0 {
		l.end()
	}
}
