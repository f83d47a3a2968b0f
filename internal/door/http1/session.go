package http1

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/internal/connections"
)

const (
	bufferBytes = 4 << 10
	// mostHeadBytes bounds a request's line and headers.
	mostHeadBytes = 64 << 10
	// mostSkippedBytes is how much of a body that its handler has left is read, to keep the connection.
	mostSkippedBytes = 256 << 10
)

// Serve starts to serve a handler. security is nil for plain text. A client has the timeout to begin
// its first request, to send a request once the request has begun, and to take an answer. A handler
// may move those deadlines.
func Serve(listener *connections.Listener, handler http.Handler, security *tls.Config, timeout time.Duration) (*connections.Server, error) {
	if security != nil {
		security = security.Clone()
		security.NextProtos = []string{"http/1.1"}
	}
	return connections.Serve(listener, func(conn *connections.Conn) connections.Session {
		s := &session{listener: listener, conn: conn, handler: handler, timeout: timeout}
		s.ctx, s.cancel = context.WithCancel(context.WithValue(context.Background(), connKey{}, conn))
		var transport io.ReadWriter = conn
		if security != nil {
			s.secure = tls.Server(conn, security)
			transport = s.secure
		}
		s.limited.R = transport
		s.in, s.out = bufio.NewReaderSize(&s.limited, bufferBytes), bufio.NewWriterSize(transport, bufferBytes)
		return s
	})
}

type connKey struct{}

// ConnOf returns the connection that a request came by.
func ConnOf(r *http.Request) *connections.Conn {
	return r.Context().Value(connKey{}).(*connections.Conn)
}

// session is one connection. session implements [connections.Session].
type session struct {
	listener *connections.Listener
	secure   *tls.Conn            // nil for plain text
	peer     *tls.ConnectionState // likewise
	conn     *connections.Conn
	handler  http.Handler
	timeout  time.Duration
	ctx      context.Context
	cancel   context.CancelFunc
	stage    atomic.Int32

	limited     io.LimitedReader // the connection, which seems to end where a request's head must
	in          *bufio.Reader
	out         *bufio.Writer
	spareBreaks int // bytes of line breaks that may come before the next request
}

// A session's stages.
//
//	idle <-> busy
//	  |        | Drain
//	  +-> ending
const (
	idle   int32 = iota // between requests
	busy                // from a request's first byte to its answer's last
	ending              // no further request is read
)

func (s *session) Notice() { s.cancel() }

// Dismiss leaves an idle connection open, since its next request may be on its way. That request's answer closes it.
func (s *session) Dismiss() {}

func (s *session) Drain() {
	if s.stage.Swap(ending) == idle {
		s.Abort()
	}
}

func (s *session) Abort() {
	s.cancel()
	_ = s.conn.Close() // the connection may be closed already
}

func (s *session) Serve() {
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // a panic's value is never wrapped
			slog.Error("an HTTP handler panicked", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	s.conn.LookOutFor(connections.HangUp)
	_ = s.conn.SetDeadline(time.Now().Add(s.timeout)) // if the connection is closed, reading says so
	if s.secure != nil {
		if s.secure.Handshake() != nil {
			s.conn.Linger() // for the alert to arrive
			return
		}
		s.peer = new(s.secure.ConnectionState())
	}
	for s.awaitRequest() {
		if !s.exchange() || !s.stage.CompareAndSwap(busy, idle) {
			if s.secure != nil {
				_ = s.secure.CloseWrite() // the connection ends in any case
			}
			s.conn.Linger()
			return
		}
		_ = s.conn.SetReadDeadline(time.Time{})
	}
}

// awaitRequest reports whether a request has begun.
func (s *session) awaitRequest() bool {
	s.limited.N = mostHeadBytes + bufferBytes
	for ; ; s.spareBreaks-- {
		first, err := s.in.Peek(1)
		if err != nil {
			return false
		}
		if s.spareBreaks == 0 || first[0] != '\r' && first[0] != '\n' {
			return s.stage.CompareAndSwap(idle, busy)
		}
		_, _ = s.in.Discard(1)
	}
}

// exchange answers one request, and reports whether the connection can take another.
func (s *session) exchange() (reusable bool) {
	s.conn.Enter()
	defer s.conn.Leave()
	_ = s.conn.SetReadDeadline(time.Now().Add(s.timeout))
	r, err := http.ReadRequest(s.in)
	if err != nil {
		s.refuseUnreadable(err)
		return false
	}
	s.limited.N = math.MaxInt64
	if status, reason := checkHead(r); status != http.StatusOK {
		s.refuse(status, reason)
		return false
	}
	s.spareBreaks = 0
	if r.Method == http.MethodPost { // some clients end a body with a line break that they do not count
		s.spareBreaks = 4
	}
	w := newResponse(s, r)
	r = r.WithContext(s.ctx)
	r.Body, r.TLS = &w.body, s.peer
	s.handler.ServeHTTP(w, r)
	return w.finish() && s.skip(&w.body)
}

// skip reports whether it has reached the end of a body.
func (s *session) skip(b *body) bool {
	if b.err == nil {
		_ = s.conn.SetReadDeadline(time.Now().Add(s.timeout))
		_, _ = io.CopyN(io.Discard, b, mostSkippedBytes)
	}
	return errors.Is(b.err, io.EOF)
}
