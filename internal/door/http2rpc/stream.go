package http2rpc

import (
	"context"
	"crypto/tls"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/fault"
)

var errEnded = fault.New(codes.Canceled, "the call has ended")

// Stream is one call. One goroutine at a time may receive while another sends, and any may call
// [Stream.End]. Once the call has ended, receiving and sending fail.
type Stream struct {
	session *session
	id      uint32
	fields  []hpack.HeaderField
	ctx     context.Context
	cancel  context.CancelFunc

	// The session's lock guards the rest.
	ended error // why; nil while the call lasts

	readable   sync.Cond
	queue      queue    // data that the handler has yet to ask for
	wanted     [][]byte // what is still empty of the handler's memory, during Fill
	credit     int      // bytes that the client may still send
	inputEnded bool

	writable   sync.Cond
	sendWindow int64
	answering  bool   // the answer's headers have been sent
	encoding   string // of the answer's compressed messages
}

// newStream needs the lock.
func (s *session) newStream(f *http2.MetaHeadersFrame) *Stream {
	st := &Stream{
		session: s, id: f.StreamID, fields: f.Fields,
		credit: s.server.config.WindowBytes, inputEnded: f.StreamEnded(), sendWindow: s.streamWindow,
	}
	st.readable.L, st.writable.L = &s.mu, &s.mu
	st.ctx, st.cancel = context.WithCancel(context.Background())
	s.streams[st.id] = st
	return st
}

// Context has the call's deadline, and ends with the call.
func (st *Stream) Context() context.Context { return st.ctx }

// Conn returns the connection that the call came by.
func (st *Stream) Conn() *connections.Conn { return st.session.conn }

// TLS describes the connection's security, or returns nil for plain text.
func (st *Stream) TLS() *tls.ConnectionState {
	if st.session.secure == nil {
		return nil
	}
	return new(st.session.secure.ConnectionState())
}

// End ends the call with a status, unless the call has ended. End does not block.
func (st *Stream) End(status error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	st.sendStatus(status)
	s.flush()
}

// finish follows the call's handler.
func (st *Stream) finish(status error) {
	s := st.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers--
	st.sendStatus(status)
	s.flush()
	if s.stage == closed {
		s.finished.Signal()
	}
}

// end needs the lock, and tells the client nothing.
func (st *Stream) end(cause error) {
	st.ended = cause
	delete(st.session.streams, st.id)
	st.queue.clear()
	st.cancel()
	st.readable.Signal()
	st.writable.Signal()
}
