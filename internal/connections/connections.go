// Package connections keeps a server's TCP connections within the process's limit on
// descriptors. When descriptors run short, the connection that has been idle longest is closed.
package connections

import (
	"errors"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// mostSpare bounds the quarter of the descriptors that is kept free for models, links and restarts.
	mostSpare = 1024
	// grace is the time that a connection has to begin its next request.
	grace = 250 * time.Millisecond
	// recount is how long a count of the process's other descriptors is trusted.
	recount = time.Second
)

// Table is the connections of any number of listeners. Its zero value is ready, and is safe for concurrent use.
type Table struct {
	busy     atomic.Int64
	capacity atomic.Int64

	mu      sync.Mutex
	open    map[*Conn]struct{}
	counted time.Time
}

// Crowded reports whether so many connections are busy that no more should begin long
// requests. The remaining ones are for short requests, such as health checks.
func (t *Table) Crowded() bool {
	capacity := t.capacity.Load()
	return t.busy.Load() > capacity-capacity/16
}

// Listen returns a listener whose connections are of type [*Conn].
func (t *Table) Listen(tcp *net.TCPListener) net.Listener {
	return &listener{TCPListener: tcp, table: t}
}

type listener struct {
	*net.TCPListener
	table  *Table
	closed atomic.Bool
}

func (l *listener) Close() error {
	l.closed.Store(true)
	return l.TCPListener.Close()
}

func (l *listener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if errors.Is(err, unix.EMFILE) {
		l.table.makeRoom() // the server tries again
	}
	if err != nil {
		return nil, err
	}
	for !l.table.makeRoom() && !l.closed.Load() {
		time.Sleep(grace / 10)
	}
	c := &Conn{TCPConn: tcp, table: l.table}
	c.idleSince.Store(now())
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	if l.table.open == nil {
		l.table.open = map[*Conn]struct{}{}
	}
	l.table.open[c] = struct{}{}
	return c, nil
}

// makeRoom closes idle connections until one more fits, and reports whether it does.
func (t *Table) makeRoom() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.counted) > recount {
		t.capacity.Store(capacityFor(len(t.open)))
		t.counted = time.Now()
	}
	for int64(len(t.open)) >= t.capacity.Load() {
		var oldest *Conn
		since := now() - int64(grace)
		for c := range t.open {
			if idle := c.idleSince.Load(); idle < since && c.requests.Load() == 0 && !c.writing.Load() {
				oldest, since = c, idle
			}
		}
		if oldest == nil {
			return false
		}
		delete(t.open, oldest)
		_ = oldest.TCPConn.Close() // its server may have closed it too
	}
	return true
}

// capacityFor returns how many connections the process can afford, given how many it has.
func capacityFor(connections int) int64 {
	var rlimit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &rlimit) // it fails only for an unknown resource
	limit := int64(min(rlimit.Cur, math.MaxInt32))
	descriptors, err := os.ReadDir("/proc/self/fd")
	others := int64(len(descriptors) - connections)
	if err != nil { // there is no descriptor left to count with
		others = limit - int64(connections)
	}
	return max(limit-others-min(limit/4, mostSpare), limit/16, 1)
}

var start = time.Now()

func now() int64 { return int64(time.Since(start)) }

// Conn is a connection in a [Table]. It is idle except between [Conn.Enter] and [Conn.Leave].
type Conn struct {
	*net.TCPConn
	table     *Table
	requests  atomic.Int64
	idleSince atomic.Int64
	writing   atomic.Bool
}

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

// Busy reports whether a request is under way.
func (c *Conn) Busy() bool { return c.requests.Load() > 0 }

// Write is for one goroutine at a time.
func (c *Conn) Write(data []byte) (int, error) {
	c.writing.Store(true)
	defer c.writing.Store(false)
	return c.TCPConn.Write(data)
}

// Draining returns the bytes that the peer has acknowledged, or 0 if no write is under way.
// The kernel wakes a blocked writer only after megabytes, so this shows a slow reader sooner.
func (c *Conn) Draining() (acknowledged uint64) {
	raw, err := c.SyscallConn()
	if err != nil || !c.writing.Load() {
		return 0
	}
	_ = raw.Control(func(fd uintptr) { // a closed connection drains nothing
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			acknowledged = info.Bytes_acked
		}
	})
	return acknowledged
}

// Close takes the connection out of its table.
func (c *Conn) Close() error {
	c.table.mu.Lock()
	delete(c.table.open, c)
	c.table.mu.Unlock()
	return c.TCPConn.Close()
}
