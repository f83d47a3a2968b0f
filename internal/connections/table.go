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

// Listen returns a listener for [Serve], whose connections count in the table.
func (t *Table) Listen(tcp *net.TCPListener) *Listener { return &Listener{tcp: tcp, table: t} }

// Listener is a TCP listener of a [Table].
type Listener struct {
	tcp        *net.TCPListener
	table      *Table
	closed     atomic.Bool
	dismissing atomic.Bool
}

// Dismissing reports whether [Server.Dismiss] has been called.
func (l *Listener) Dismissing() bool { return l.dismissing.Load() }

// Addr returns where the listener listens.
func (l *Listener) Addr() net.Addr { return l.tcp.Addr() }

func (l *Listener) close() {
	l.closed.Store(true)
	_ = l.tcp.Close() // Close fails only the second time
}

func (l *Listener) accept() (*Conn, error) {
	tcp, err := l.tcp.AcceptTCP()
	if errors.Is(err, unix.EMFILE) {
		l.table.makeRoom() // the server tries again
	}
	if err != nil {
		return nil, err
	}
	for !l.table.makeRoom() && !l.closed.Load() {
		time.Sleep(grace / 10)
	}
	c := newConn(tcp, l.table)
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
		_ = oldest.tcp.Close() // its server may have closed it too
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
