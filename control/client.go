package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/retry"
	"github.com/tensorduct/tensorduct/internal/schema"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/shm"
)

// maxStatusBytes bounds an answer of the daemon. A status grows with the links.
const maxStatusBytes = 256 << 20

// Client is a connection to a daemon, which need not be up yet and may restart.
// It is safe for concurrent use.
type Client struct {
	controlpb.ControlClient

	socket  string
	conn    *grpc.ClientConn
	dialErr atomic.Pointer[error]
}

// NewClient returns a client of the daemon at socket, or at [DefaultSocket] if
// that is empty. It connects on first use.
func NewClient(socket string) (*Client, error) {
	socket, err := resolveSocket(socket)
	if err != nil {
		return nil, fault.With(codes.InvalidArgument, err)
	}
	c := &Client{socket: socket}
	c.conn, err = grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(c.dial),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxStatusBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.3, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 10 * time.Second,
		}))
	if err != nil {
		return nil, err
	}
	c.ControlClient = controlpb.NewControlClient(c.conn)
	return c, nil
}

func (c *Client) dial(ctx context.Context, _ string) (conn net.Conn, err error) {
	if err = checkPrivate(c.socket); err == nil {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", c.socket)
	}
	if errors.Is(err, os.ErrPermission) {
		err = fault.New(codes.PermissionDenied, "%w; either its directory is closed, or %s", err, notAdmitted(os.Geteuid()))
	} else if err == nil {
		if err = c.checkAdmitted(conn.(*net.UnixConn)); err != nil {
			_ = conn.Close()
			conn = nil
		}
	}
	c.dialErr.Store(&err)
	return conn, err
}

// checkAdmitted asks the broker of another user's daemon, since gRPC's socket would only be closed.
func (c *Client) checkAdmitted(conn *net.UnixConn) error {
	if daemon, _, err := peerOf(conn); err != nil || int(daemon.Uid) == os.Geteuid() {
		return err
	} else if _, err := c.Claim(nil); fault.Code(err) == codes.PermissionDenied {
		return err
	}
	return nil
}

// Close ends the connection and its calls.
func (c *Client) Close() error { return c.conn.Close() }

// Unreachable says why the last attempt to connect failed, with the code
// Unavailable, or PermissionDenied if this user is not admitted. It returns nil if that attempt succeeded, or before the first.
func (c *Client) Unreachable() error {
	last := c.dialErr.Load()
	if last == nil || *last == nil {
		return nil
	}
	cause := *last
	if errors.Is(cause, os.ErrNotExist) || errors.Is(cause, syscall.ECONNREFUSED) {
		return fault.New(codes.Unavailable, `no daemon is running at %q (start one with "tensorduct serve")`, c.socket)
	}
	code := codes.Unavailable
	if fault.Code(cause) == codes.PermissionDenied {
		code = codes.PermissionDenied
	}
	return fault.New(code, "cannot reach the daemon at %q: %w", c.socket, cause)
}

// WaitReady waits until the daemon is up and, unless model is empty, has a ready
// instance of that model. If ctx ends first, the error says which was missing.
// It fails at once if this user is not admitted.
func (c *Client) WaitReady(ctx context.Context, model string) error {
	if model != "" {
		if err := schema.CheckModelName(model); err != nil {
			return err
		}
	}
	// The daemon is not told the deadline, or it might end the stream just before ctx ends.
	watch, endWatch := context.WithCancel(context.WithoutCancel(ctx))
	defer endWatch()
	defer context.AfterFunc(ctx, endWatch)()
	missing := fmt.Errorf("the daemon at %q has not answered", c.socket)
	for pace := retry.Start(); pace.Wait(ctx); {
		stream, err := healthpb.NewHealthClient(c.conn).Watch(watch, &healthpb.HealthCheckRequest{Service: model})
		for err == nil {
			var health *healthpb.HealthCheckResponse
			if health, err = stream.Recv(); health.GetStatus() == healthpb.HealthCheckResponse_SERVING {
				return nil
			} else if err == nil {
				missing = fmt.Errorf("model %q has no running instance", model)
			}
		}
		if refused := c.Unreachable(); fault.Code(refused) == codes.PermissionDenied {
			return refused
		} else if fault.Code(err) != codes.Unavailable && ctx.Err() == nil {
			return fault.From(err)
		}
	}
	if err := c.Unreachable(); err != nil {
		missing = err
	}
	return fault.With(fault.Code(ctx.Err()), missing)
}

// Ready is [Client.WaitReady] with no wait: it reports whether a model is ready now.
func (c *Client) Ready(ctx context.Context, model string) bool {
	health, err := healthpb.NewHealthClient(c.conn).Check(ctx, &healthpb.HealthCheckRequest{Service: model})
	return err == nil && health.GetStatus() == healthpb.HealthCheckResponse_SERVING
}

// Deposit leaves a copy of a descriptor with the daemon, and returns the ticket
// that claims it once, within 30 seconds.
func (c *Client) Deposit(file *os.File) (ticket []byte, err error) {
	ticket, _, err = c.askBroker([]byte{opDeposit}, 0, file)
	return ticket, err
}

// Claim takes a deposited descriptor.
func (c *Client) Claim(ticket []byte) (*os.File, error) {
	_, files, err := c.askBroker(append([]byte{opClaim}, ticket...), 1)
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

func (c *Client) askBroker(request []byte, wantFiles int, send ...*os.File) (answer []byte, files []*os.File, err error) {
	defer func() {
		if err != nil {
			for _, file := range files {
				_ = file.Close()
			}
			if fault.Code(err) != codes.PermissionDenied {
				err = fault.New(codes.Unavailable, "passing a descriptor through the daemon: %w", err)
			}
		}
	}()
	if err := checkPrivate(c.socket); err != nil {
		return nil, nil, err
	}
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: c.socket + brokerSuffix})
	if err != nil {
		return nil, nil, err
	}
	socket, err := conn.File()
	_ = conn.Close()
	if err != nil {
		return nil, nil, err
	}
	defer socket.Close()
	if err := shm.Send(socket, request, send...); err != nil && !errors.Is(err, io.EOF) { // a refusal may be waiting
		return nil, nil, err
	}
	answer = make([]byte, 512)
	n, files, err := shm.Receive(socket, answer, brokerTimeout)
	switch {
	case err != nil:
	case answer[0] == answerRefused:
		err = fault.New(codes.PermissionDenied, "%s", answer[1:n])
	case answer[0] != answerOK:
		err = errors.New(string(answer[1:n]))
	case len(files) != wantFiles:
		err = fmt.Errorf("it answered with %d descriptors, not %d", len(files), wantFiles)
	default:
		return answer[1:n], files, nil
	}
	return nil, files, err
}
