// Package httpdoor serves a door over HTTP: KServe v2's routes, with Triton's extensions.
//
// routes.go has the paths, exchange.go reads a body and sends an answer within the door's
// limits, and infer.go and reply.go turn bodies into requests and replies into bodies.
package httpdoor

import (
	"net/http"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/door/http1"
)

// Serve starts to serve a handler, such as [Routes], on a listener from [door.Door.Listen].
// After an error the listener is still the caller's to close.
func Serve(d *door.Door, listener *connections.Listener, handler http.Handler, security access.TLS) (door.Server, error) {
	config, err := security.Config("http")
	if err != nil {
		return nil, err
	}
	return http1.Serve(listener, handler, config, d.TransferTimeout)
}
