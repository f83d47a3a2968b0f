// Package plaingrpc is the usual way to call a model in another process, for
// comparison: a unary gRPC call on a Unix socket with the payload in the message.
// Its windows and buffers are tuned for large messages.
package plaingrpc

import (
	"context"
	"math"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	// A fixed window that holds any payload stops flow control and its probing pings.
	windowBytes = 128 << 20
	bufferBytes = 1 << 20
)

// Serve answers calls on a Unix socket until ctx ends.
func Serve(ctx context.Context, socket string, handle func(request []byte) ([]byte, error)) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(math.MaxInt32), grpc.NumStreamWorkers(64),
		grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(windowBytes),
		grpc.ReadBufferSize(bufferBytes), grpc.WriteBufferSize(bufferBytes))
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "plain.Model", Methods: []grpc.MethodDesc{{
		MethodName: "Call",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			request := new(wrapperspb.BytesValue)
			if err := decode(request); err != nil {
				return nil, err
			}
			response, err := handle(request.GetValue())
			return wrapperspb.Bytes(response), err
		},
	}}}, nil)
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// Client is safe for concurrent use.
type Client struct{ conn *grpc.ClientConn }

// NewClient returns a client whose calls wait for the server to be up.
func NewClient(socket string) (*Client, error) {
	retry := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1}, MinConnectTimeout: 10 * time.Second}
	retry.Backoff.MaxDelay = retry.Backoff.BaseDelay
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithConnectParams(retry),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.WaitForReady(true)),
		grpc.WithStaticStreamWindowSize(windowBytes), grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithReadBufferSize(bufferBytes), grpc.WithWriteBufferSize(bufferBytes))
	if err != nil {
		return nil, err
	}
	return &Client{conn}, nil
}

// Call sends a payload and returns the answer.
func (c *Client) Call(ctx context.Context, request []byte) ([]byte, error) {
	response := new(wrapperspb.BytesValue)
	err := c.conn.Invoke(ctx, "/plain.Model/Call", wrapperspb.Bytes(request), response)
	return response.GetValue(), err
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }
