package http2rpc

import (
	"context"
	"crypto/tls"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/tensorduct/tensorduct/internal/connections"
)

// Config is how a server treats its connections.
type Config struct {
	// Handle serves one call, and returns the call's status.
	Handle func(*Stream) error
	// TLS is nil for plain text.
	TLS *tls.Config
	// WindowBytes is how much a client may send on a stream before the handler asks for it. It is at least 64 KiB.
	WindowBytes int
	// MaxStreams bounds the calls on one connection.
	MaxStreams int
	// GreetingTimeout is the time that a new connection has for TLS and for HTTP/2's preface.
	GreetingTimeout time.Duration
}

// Server serves calls until [Server.Shutdown].
type Server struct {
	config      Config
	connections *connections.Server

	calls       chan *Stream // to a worker that is idle
	idleWorkers atomic.Int64
}

// Serve starts to serve a listener. After an error the listener is still open.
func Serve(listener *connections.Listener, config Config) (s *Server, err error) {
	if config.TLS != nil {
		config.TLS = forHTTP2(config.TLS)
	}
	s = &Server{config: config, calls: make(chan *Stream)}
	s.connections, err = connections.Serve(listener, func(conn *connections.Conn) connections.Session { return newSession(s, conn) })
	return s, err
}

// forHTTP2 applies section 9.2 of RFC 9113.
func forHTTP2(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.NextProtos, config.MinVersion = []string{"h2"}, tls.VersionTLS12
	config.CipherSuites = []uint16{
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
		tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	}
	return config
}

// Dismiss is [connections.Server.Dismiss].
func (s *Server) Dismiss() { s.connections.Dismiss() }

// Abort is [connections.Server.Abort].
func (s *Server) Abort() { s.connections.Abort() }

// Shutdown takes no more calls, lets the calls under way finish until ctx ends, and then cancels them.
func (s *Server) Shutdown(ctx context.Context) {
	s.connections.Shutdown(ctx)
	close(s.calls)
}

// start runs a call on another goroutine.
func (s *Server) start(st *Stream) {
	select {
	case s.calls <- st:
	default:
		go s.work(st)
	}
}

// work stays for more calls, since a new goroutine would have to grow its stack for each.
func (s *Server) work(st *Stream) {
	for st != nil {
		st.finish(s.config.Handle(st))
		st = nil
		if s.idleWorkers.Add(1) <= int64(16*runtime.NumCPU()) {
			st = <-s.calls
		}
		s.idleWorkers.Add(-1)
	}
}
