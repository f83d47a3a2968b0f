// Package httpdoor serves a door over HTTP: KServe v2's routes, with Triton's extensions.
//
// routes.go has the paths, exchange.go reads a body and sends an answer within the door's
// limits, and infer.go and reply.go turn bodies into requests and replies into bodies.
package httpdoor

import (
	"context"
	"net"
	"net/http"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door"
)

// connKey finds a request's connection in the request's context.
type connKey struct{}

// Server serves HTTP until [Server.Shutdown]. Server implements [door.Server].
type Server struct{ http *http.Server }

// Serve starts to serve a handler, such as [Routes], on a listener from [door.Door.Listen].
func Serve(d *door.Door, listener net.Listener, handler http.Handler) *Server {
	server := &http.Server{Handler: handler, ReadTimeout: d.TransferTimeout, IdleTimeout: -1, MaxHeaderBytes: 64 << 10}
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		counted := conn.(*connections.Conn)
		if state == http.StateActive {
			counted.Enter()
		} else if counted.Busy() {
			counted.Leave()
		}
	}
	go server.Serve(listener) //nolint:errcheck // Serve retries all but its own closing
	return &Server{server}
}

// Shutdown implements [door.Server].
func (s *Server) Shutdown(ctx context.Context) {
	_ = s.http.Shutdown(ctx)
	_ = s.http.Close()
}
