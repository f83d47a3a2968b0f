package connections

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Conn is a connection in a [Table], and implements [net.Conn]. A Conn is idle except between
// [Conn.Enter] and [Conn.Leave].
//
// One goroutine at a time may read, and one may write. A deadline is set by that goroutine,
// between its calls, and costs nothing unless a call blocks. Close ends a blocked call.
type Conn struct {
	tcp     *net.TCPConn
	raw     syscall.RawConn
	in, out direction

	table     *Table
	requests  atomic.Int64
	idleSince atomic.Int64
	writing   atomic.Bool

	lookout *lookout
	post    int32 // the connection's number with the lookout
}

// direction is the reading or the writing of a connection.
type direction struct {
	deadline time.Time
	timed    bool // the runtime has a timer for the deadline
	setTimer func(time.Time) error

	// The call under way.
	attempt func(fd uintptr) (done bool) // bound once, so that a call does not allocate
	vectors []unix.Iovec
	waits   bool
	moved   int
	errno   unix.Errno
}

func newConn(tcp *net.TCPConn, table *Table) *Conn {
	c := &Conn{tcp: tcp, table: table}
	c.raw, _ = tcp.SyscallConn() // SyscallConn fails only for a nil connection
	c.in = direction{setTimer: tcp.SetReadDeadline, attempt: func(fd uintptr) bool { return c.in.try(unix.SYS_RECVMSG, fd) }}
	c.out = direction{setTimer: tcp.SetWriteDeadline, attempt: func(fd uintptr) bool { return c.out.try(unix.SYS_SENDMSG, fd) }}
	c.idleSince.Store(now())
	return c
}

// try makes one system call, and reports false if the goroutine is to wait for the socket.
func (d *direction) try(call, fd uintptr) (done bool) {
	d.moved, d.errno = transfer(call, fd, d.vectors)
	if d.errno != unix.EAGAIN || !d.waits {
		return true
	}
	if !d.deadline.IsZero() && !d.timed {
		d.timed = true
		_ = d.setTimer(d.deadline) // if the connection is closed, the wait says so
	}
	return false
}

func (d *direction) setDeadline(deadline time.Time) error {
	d.deadline = deadline
	if !d.timed {
		return nil
	}
	d.timed = false
	return d.setTimer(time.Time{})
}

// move transfers some of the parts' bytes. run is the raw connection's Read or Write.
func (d *direction) move(run func(func(uintptr) bool) error, waits bool, parts ...[]byte) (int, error) {
	if !d.deadline.IsZero() && time.Until(d.deadline) <= 0 {
		return 0, os.ErrDeadlineExceeded
	}
	d.vectors, d.waits = appendVectors(d.vectors[:0], parts), waits
	defer clear(d.vectors)
	switch err := run(d.attempt); {
	case err != nil:
		return 0, err
	case d.errno == unix.EAGAIN:
		return 0, nil
	case d.errno != 0:
		return 0, d.errno
	}
	return d.moved, nil
}

func (c *Conn) Read(into []byte) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	n, err := c.in.move(c.raw.Read, true, into)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *Conn) Write(data []byte) (written int, err error) {
	c.writing.Store(true)
	defer c.writing.Store(false)
	for written < len(data) && err == nil {
		var n int
		n, err = c.out.move(c.raw.Write, true, data[written:])
		written += n
	}
	return written, err
}

// TryWrite writes as much of the parts as the socket takes with no wait, which may be nothing.
func (c *Conn) TryWrite(parts [][]byte) (int, error) { return c.out.move(c.raw.Write, false, parts...) }

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(deadline time.Time) error { return c.in.setDeadline(deadline) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(deadline time.Time) error { return c.out.setDeadline(deadline) }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(deadline time.Time) error {
	if err := c.SetReadDeadline(deadline); err != nil {
		return err
	}
	return c.SetWriteDeadline(deadline)
}

// LocalAddr implements [net.Conn].
func (c *Conn) LocalAddr() net.Addr { return c.tcp.LocalAddr() }

// RemoteAddr implements [net.Conn].
func (c *Conn) RemoteAddr() net.Addr { return c.tcp.RemoteAddr() }

// Enter counts a request on the connection, until [Conn.Leave].
func (c *Conn) Enter() {
	if c.requests.Add(1) == 1 {
		c.table.busy.Add(1)
	}
}

// Leave follows [Conn.Enter].
func (c *Conn) Leave() {
	c.idleSince.Store(now())
	if c.requests.Add(-1) == 0 {
		c.table.busy.Add(-1)
	}
}

// Draining returns the bytes that the peer has acknowledged, or 0 if no write is under way.
// The kernel wakes a blocked writer only after megabytes, so this shows a slow reader sooner.
func (c *Conn) Draining() (acknowledged uint64) {
	if !c.writing.Load() {
		return 0
	}
	_ = c.raw.Control(func(fd uintptr) { // a closed connection drains nothing
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			acknowledged = info.Bytes_acked
		}
	})
	return acknowledged
}

// Linger ends the writing, and discards what the peer still sends, for a moment. A socket that is
// closed with bytes unread is reset, which can cost the peer the last bytes that were written.
func (c *Conn) Linger() {
	const moment = 500 * time.Millisecond
	if c.tcp.CloseWrite() == nil && c.SetReadDeadline(time.Now().Add(moment)) == nil {
		_, _ = io.Copy(io.Discard, c)
	}
}

// Close takes the connection out of its table. Any goroutine may call Close.
func (c *Conn) Close() error {
	c.table.mu.Lock()
	delete(c.table.open, c)
	c.table.mu.Unlock()
	return c.tcp.Close()
}
