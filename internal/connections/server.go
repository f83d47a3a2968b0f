package connections

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"
)

// Session speaks a protocol on one connection. Its methods may be called at the same time, and
// all but Serve even before Serve begins or after Serve has returned.
type Session interface {
	// Serve returns once the connection is finished with, and all its requests have ended.
	Serve()
	// Notice follows [Conn.LookOutFor], and must not block. A notice may come late, or unasked.
	Notice()
	// Dismiss asks the client to take its next requests elsewhere, and refuses none. Dismiss must not block.
	Dismiss()
	// Drain has the session take no more requests, and end after those under way. Drain must not block.
	Drain()
	// Abort closes the connection, and cancels its requests.
	Abort()
}

// Server accepts a listener's connections, until [Server.Shutdown].
type Server struct {
	listener  *Listener
	open      func(*Conn) Session
	lookout   *lookout
	accepting sync.WaitGroup
	serving   sync.WaitGroup
	watching  sync.WaitGroup

	mu       sync.Mutex
	sessions map[Session]struct{}
}

// Serve starts to give each connection a session from open, which must not block. After an
// error the listener is still open.
func Serve(listener *Listener, open func(*Conn) Session) (*Server, error) {
	lookout, err := newLookout()
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener, open: open, lookout: lookout, sessions: map[Session]struct{}{}}
	s.watching.Go(lookout.run)
	s.accepting.Go(s.accept)
	return s, nil
}

func (s *Server) accept() {
	const leastPause, mostPause = 5 * time.Millisecond, time.Second
	for pause := leastPause; ; {
		conn, err := s.listener.accept()
		if err == nil {
			err = s.start(conn)
		}
		switch {
		case s.listener.closed.Load():
			return
		case err == nil || errors.Is(err, net.ErrClosed): // the table may close an idle connection at any time
			pause = leastPause
		default:
			slog.Warn("cannot accept a connection", "address", s.listener.Addr(), "error", err, "retry_in", pause)
			time.Sleep(pause)
			pause = min(2*pause, mostPause)
		}
	}
}

func (s *Server) start(conn *Conn) error {
	session := s.open(conn)
	forget := func() {
		session.Abort()
		s.lookout.remove(conn)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, session)
	}
	if err := s.lookout.add(conn, session.Notice); err != nil {
		forget()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[session] = struct{}{}
	s.serving.Go(func() {
		defer forget()
		session.Serve()
	})
	return nil
}

// Dismiss asks the clients that are connected to go elsewhere. The server goes on serving, new connections too.
func (s *Server) Dismiss() {
	s.listener.dismissing.Store(true)
	s.each(Session.Dismiss)
}

// Abort closes the connections that are open, and cancels their requests. The server goes on accepting.
func (s *Server) Abort() { s.each(Session.Abort) }

// Shutdown takes no more requests, lets the requests under way finish until ctx ends, and then
// cancels them. It returns once every session has ended.
func (s *Server) Shutdown(ctx context.Context) {
	s.listener.close()
	s.accepting.Wait()
	s.each(Session.Drain)
	defer context.AfterFunc(ctx, s.Abort)()
	s.serving.Wait()
	_ = s.lookout.file.Close() // Close fails only the second time
	s.watching.Wait()
}

func (s *Server) each(act func(Session)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for session := range s.sessions {
		act(session)
	}
}
