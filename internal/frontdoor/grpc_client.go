package frontdoor

import (
	"context"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
)

// client is one gRPC connection. Closing it is the only way to take back what gRPC
// has queued for a client that does not read.
type client struct {
	*net.TCPConn
	door  *Door
	loans atomic.Int64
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
	return &client{TCPConn: conn.(*net.TCPConn), door: l.door}, nil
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

// Close has the garbage collector find the loans that gRPC drops, unfreed, with a
// connection. Nothing else shows that its writer has stopped reading them.
func (c *client) Close() error {
	go func() {
		for pause := 50 * time.Millisecond; pause < time.Minute; pause *= 2 {
			if time.Sleep(pause); c.loans.Load() == 0 {
				return
			}
			runtime.GC()
		}
	}()
	return c.TCPConn.Close()
}

// loan is a reply's shared memory in gRPC's hands. As a [mem.BufferPool], it hears
// when each of its buffers has been written. Only those buffers refer to it.
type loan struct {
	buffers atomic.Int32
	end     func()
	cleanup runtime.Cleanup
}

func (c *client) lend(r *reply, buffers int) *loan {
	c.loans.Add(1)
	c.door.loans.Add(1)
	limit := c.limit()
	l := &loan{end: sync.OnceFunc(func() {
		limit.Stop()
		r.release()
		c.loans.Add(-1)
		c.door.loans.Add(-1)
	})}
	l.buffers.Store(int32(buffers))
	l.cleanup = runtime.AddCleanup(l, func(end func()) { end() }, l.end)
	return l
}

func (*loan) Get(length int) *[]byte { return mem.NopBufferPool{}.Get(length) }

func (l *loan) Put(*[]byte) {
	if l.buffers.Add(-1) == 0 {
		l.cleanup.Stop()
		l.end()
	}
}
