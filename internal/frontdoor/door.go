// Package frontdoor serves the KServe v2 protocol, with Triton's extensions, over HTTP
// and gRPC. It calls models as any other user of package backend does.
// docs/kserve.md is its manual.
//
// Each door turns its messages into a request (request.go), which takes one path through
// validate.go, call.go and reply.go. All but inference is in service.go, for both doors.
package frontdoor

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
	models   *catalog
	regions  regionTable
	requests atomic.Int64 // inferences under way
	loans    atomic.Int64 // replies that gRPC is still writing
	closing  chan struct{}
	closers  []func(ctx context.Context) // each lets its door's calls finish, until ctx ends
}

// Open starts serving the supervisor's models, and any others that its daemon lists.
func Open(stubs *supervisor.Supervisor, options Options) (_ *Door, err error) {
	d := &Door{Options: options, closing: make(chan struct{}), regions: regionTable{allowed: options.AllowClientShm}}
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
	} else if err := serve(listener); err != nil {
		return errors.Join(err, listener.Close())
	}
	details := []any{"door", name, "address", listener.Addr()}
	if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		details = append(details, "for_other_hosts", "--"+name+"-address 0.0.0.0")
	}
	slog.Info("listening", details...)
	return nil
}

func (d *Door) serveHTTP(listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: d.TransferTimeout, IdleTimeout: -1, MaxHeaderBytes: 64 << 10}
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
		for d.requests.Load()+d.loans.Load() > 0 && ctx.Err() == nil {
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
}

// enter counts an inference, until leave.
func (d *Door) enter() error {
	if d.requests.Add(1) > d.MaxRequests {
		d.leave()
		return fault.New(codes.Unavailable, "the daemon has %d requests under way, which is its --max-requests", d.MaxRequests)
	}
	return nil
}

func (d *Door) leave() { d.requests.Add(-1) }

func invalid(format string, args ...any) error {
	return fault.New(codes.InvalidArgument, format, args...)
}
