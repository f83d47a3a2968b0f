// Package door serves the KServe v2 protocol, with Triton's extensions, over HTTP
// and gRPC. It calls models as any other user of package backend does.
// docs/kserve.md is its manual.
//
// Each door turns its messages into a request (request.go), which takes one path through
// validate.go, call.go and reply.go. All but inference is in service.go, for both doors.
// What a request may hold on the way, and when it waits, is in pass.go and room.go.
package door

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/settings"
	"github.com/tensorduct/tensorduct/internal/supervisor"
	"github.com/tensorduct/tensorduct/tensor"
)

// Options are the daemon's flags.
type Options struct {
	HTTP, GRPC, Metrics Address
	TLS                 TLS
	MaxHTTPBytes        int64
	MaxRequests         int64         // inferences at once
	TransferTimeout     time.Duration // for a client to send one request, or take one reply
	AdmissionTimeout    time.Duration // for a request to wait for memory while nothing ahead finishes
	AllowClientShm      bool
	RawOrder            tensor.ByteOrder
	Memory              settings.Daemon
}

// Address is where one door listens, if it is allowed to.
type Address struct {
	Allow bool
	Host  string
	Port  uint16
}

// Door is all the doors of one daemon.
type Door struct {
	Options
	limits
	models       *catalog
	regions      regionTable
	connections  connections.Table
	replyPieces  *piecePool    // for gRPC
	requests     atomic.Int64  // under way, or waiting
	largeReplies atomic.Uint64 // released so far
	closing      chan struct{}
	closers      []func(ctx context.Context) // each lets its door's calls finish, until ctx ends
}

// Open starts serving the supervisor's models, and any others that its daemon lists.
func Open(stubs *supervisor.Supervisor, options Options) (_ *Door, err error) {
	d := &Door{Options: options, limits: newLimits(options), closing: make(chan struct{}), regions: regionTable{allowed: options.AllowClientShm}}
	if d.models, err = newCatalog(stubs); err != nil {
		return nil, err
	}
	err = d.listen("http", options.HTTP, func(l net.Listener) error { return d.serveHTTP(l, d.routes()) })
	if err == nil {
		err = d.listen("grpc", options.GRPC, d.serveGRPC)
	}
	if err == nil {
		err = d.listen("metrics", options.Metrics, func(l net.Listener) error { return d.serveHTTP(l, d.metricsHandler()) })
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Door) listen(name string, address Address, serve func(net.Listener) error) error {
	if !address.Allow {
		return nil
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(address.Host, strconv.Itoa(int(address.Port))))
	if err != nil {
		return fmt.Errorf("%w; change --%s-port or --%[2]s-address, or pass --allow-%[2]s=false", err, name)
	} else if err := serve(d.connections.Listen(listener.(*net.TCPListener))); err != nil {
		return errors.Join(err, listener.Close())
	}
	details := []any{"door", name, "address", listener.Addr()}
	if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		details = append(details, "for_other_hosts", "--"+name+"-address 0.0.0.0")
	}
	slog.Info("listening", details...)
	return nil
}

// connKey finds an HTTP request's connection in its context.
type connKey struct{}

func (d *Door) serveHTTP(listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: d.TransferTimeout, IdleTimeout: -1, MaxHeaderBytes: 64 << 10}
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, conn)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if c := conn.(*connections.Conn); state == http.StateActive {
			c.Enter()
		} else if c.Busy() {
			c.Leave()
		}
	}
	go server.Serve(listener) //nolint:errcheck // it retries all but its own closing
	d.closers = append(d.closers, func(ctx context.Context) {
		_ = server.Shutdown(ctx)
		_ = server.Close()
	})
	return nil
}

// Close takes no more requests, and gives those under way the exit timeout.
func (d *Door) Close() {
	const lastBytes = 250 * time.Millisecond // an idle client may never answer a goodbye
	close(d.closing)
	ctx, cancel := context.WithTimeout(context.Background(), d.models.stubs.ExitTimeout)
	defer cancel()
	go func() {
		for d.requests.Load() > 0 && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		time.AfterFunc(lastBytes, cancel)
	}()
	var closers sync.WaitGroup
	for _, closer := range d.closers {
		closers.Go(func() { closer(ctx) })
	}
	closers.Wait()
	d.models.close()
	d.regions.remove("")
	d.calm.Stop()
}

func invalid(format string, args ...any) error {
	return fault.New(codes.InvalidArgument, format, args...)
}
