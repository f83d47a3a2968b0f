package http2rpc

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/fault"
)

const (
	// HTTP/2's values until a setting changes them.
	initialWindowBytes = 65535
	initialFrameBytes  = 16 << 10
	headerTableBytes   = 4096

	readBufferBytes = 128 << 10
	mostFrameBytes  = 1 << 20
	mostHeaderBytes = 64 << 10
	// The connection's window is given back as data arrives: the streams' windows bound the memory.
	connWindowBytes = 64 << 20
)

var errConnectionEnded = fault.New(codes.Canceled, "the client's connection has ended")

// stage is how far a connection has come.
//
//	greeting -> open -> draining -> closed
//
// Any stage may lead straight to closed.
type stage int

const (
	greeting stage = iota
	open
	draining // the client has been told to begin no more calls
	closed
)

// session is one connection. session implements [connections.Session].
type session struct {
	server *Server
	conn   *connections.Conn
	secure *tls.Conn // nil for plain text

	// One goroutine at a time is the reader, and owns these.
	in             *bufio.Reader
	frames         *http2.Framer
	unstarted      []*Stream // whose handlers start before the reader next waits
	uncreditedData int       // bytes that the connection's window has yet to get back

	mu        sync.Mutex
	roomy     sync.Cond // the reader waits here for the backlog to shrink
	finished  sync.Cond // Serve waits here for the connection to close, and its handlers to return
	stage     stage
	dismissed bool               // the client has been asked to go elsewhere
	streams   map[uint32]*Stream // that have not ended
	lastID    uint32             // of the client's newest stream
	handlers  int                // that have yet to start or to return
	hosted    *Stream            // whose handler the reader is running, so that nobody reads

	outbox
	writer       *http2.Framer // into the outbox
	headerCoder  *hpack.Encoder
	headerBlock  bytes.Buffer
	sendWindow   int64
	streamWindow int64     // that a new stream has for sending
	frameBytes   int       // the client's limit
	blocked      []*Stream // that wait for the connection's window, or for the backlog to shrink
}

func newSession(server *Server, conn *connections.Conn) *session {
	s := &session{
		server: server, conn: conn, streams: map[uint32]*Stream{},
		sendWindow: initialWindowBytes, streamWindow: initialWindowBytes, frameBytes: initialFrameBytes,
	}
	if server.config.TLS != nil {
		s.secure = tls.Server(conn, server.config.TLS)
	}
	s.roomy.L, s.finished.L = &s.mu, &s.mu
	s.writer, s.headerCoder = http2.NewFramer(&s.outbox, nil), hpack.NewEncoder(&s.headerBlock)
	return s
}

// transport returns what frames are read from and written to.
func (s *session) transport() io.ReadWriter {
	if s.secure != nil {
		return s.secure
	}
	return s.conn
}

func (s *session) Serve() {
	if s.greet() != nil {
		return
	}
	s.read()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.stage != closed || s.handlers > 0 {
		s.finished.Wait()
	}
}

func (s *session) greet() error {
	config := &s.server.config
	_ = s.conn.SetDeadline(time.Now().Add(config.GreetingTimeout)) // if the connection is closed, reading says so
	preface := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(s.transport(), preface); err != nil {
		return err
	}
	if string(preface) != http2.ClientPreface {
		return errors.New("the client does not speak HTTP/2")
	}
	_ = s.conn.SetDeadline(time.Time{})
	s.in = bufio.NewReaderSize((*source)(s), readBufferBytes)
	s.frames = http2.NewFramer(nil, s.in)
	s.frames.SetMaxReadFrameSize(mostFrameBytes)
	s.frames.ReadMetaHeaders, s.frames.MaxHeaderListSize = hpack.NewDecoder(headerTableBytes, nil), mostHeaderBytes

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stage != greeting {
		return errConnectionEnded
	}
	s.stage = open
	return errors.Join(s.writer.WriteSettings(
		http2.Setting{ID: http2.SettingMaxFrameSize, Val: mostFrameBytes},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: mostHeaderBytes},
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: uint32(config.MaxStreams)},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(config.WindowBytes)},
	), s.writer.WriteWindowUpdate(0, connWindowBytes-initialWindowBytes))
}

// read is the reader's loop. It returns when the connection has ended, or has another reader.
func (s *session) read() {
	for {
		if err := s.readFrame(); err != nil {
			s.fail(err)
			return
		}
		if st := s.takeLoneCall(); st != nil && !s.host(st) {
			return
		}
	}
}

// source is the connection as the reader sees it: before the reader may have to wait, the
// reader starts the calls and sends the frames that are due.
type source session

func (r *source) Read(into []byte) (int, error) {
	s := (*session)(r)
	s.startCalls()
	s.mu.Lock()
	s.flush()
	// A client that reads nothing must not be able to ask for answers, as to pings, without end.
	for s.backlogBytes() > mostBacklogBytes && s.stage != closed {
		s.roomy.Wait()
	}
	s.mu.Unlock()
	return s.transport().Read(into)
}

func (s *session) startCalls() {
	for _, st := range s.unstarted {
		s.server.start(st)
	}
	clear(s.unstarted)
	s.unstarted = s.unstarted[:0]
}

// takeLoneCall returns a call for [session.host], if one has arrived whole and there is nothing else to do.
func (s *session) takeLoneCall() *Stream {
	// The lookout cannot see the bytes that TLS has buffered.
	if len(s.unstarted) != 1 || s.in.Buffered() > 0 || s.secure != nil {
		return nil
	}
	st := s.unstarted[0]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handlers > 1 || !st.inputEnded {
		return nil
	}
	s.unstarted[0], s.unstarted = nil, s.unstarted[:0]
	s.flush()
	s.hosted = st
	return st
}

// host runs a call on the reader's goroutine. If the client sends anything meanwhile, the lookout
// starts another reader. host reports whether this goroutine is still the reader.
func (s *session) host(st *Stream) (reads bool) {
	s.conn.LookOutFor(connections.Input)
	status := s.server.config.Handle(st)
	s.mu.Lock()
	reads = s.hosted == st
	if reads {
		s.hosted = nil
	}
	s.mu.Unlock()
	if reads {
		s.conn.LookOutFor(connections.Nothing) // before the status, which the client's next call follows
	}
	st.finish(status)
	return reads
}

func (s *session) Notice() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hosted != nil {
		s.hosted = nil
		go s.read()
	}
}

// fail ends the connection, and tells a client that has broken the protocol so.
func (s *session) fail(err error) {
	var violation http2.ConnectionError
	if errors.Is(err, http2.ErrFrameTooLarge) {
		err = http2.ConnectionError(http2.ErrCodeFrameSize)
	}
	s.mu.Lock()
	if errors.As(err, &violation) {
		_ = s.writer.WriteGoAway(s.lastID, http2.ErrCode(violation), nil) // the outbox takes any frame
		s.flush()
	}
	s.close()
	s.mu.Unlock()
	s.startCalls() // which find that they have ended
}

// Dismiss says goodbye with no last stream, so a call that is on its way is still served.
func (s *session) Dismiss() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stage == open && !s.dismissed {
		s.dismissed = true
		_ = s.writer.WriteGoAway(math.MaxInt32, http2.ErrCodeNo, nil) // the outbox takes any frame
		s.flush()
	}
}

// Drain leaves the closing to the client, which knows when it has read its last reply.
func (s *session) Drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.stage {
	case greeting:
		s.close()
	case open:
		s.stage = draining
		_ = s.writer.WriteGoAway(s.lastID, http2.ErrCodeNo, nil) // the outbox takes any frame
		s.flush()
	}
}

func (s *session) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close()
}

// close needs the lock.
func (s *session) close() {
	s.stage = closed
	for _, st := range s.streams {
		st.end(errConnectionEnded)
	}
	_ = s.conn.Close() // the connection may be closed already
	s.roomy.Signal()
	s.finished.Signal()
}
