package frontdoor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/experimental"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"

	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

const (
	maxMessageBytes = math.MaxInt32 // protobuf's own limit
	// Fixed windows spare the pings that would size them.
	streamWindowBytes = 8 << 20
	connWindowBytes   = 64 << 20
	socketBufferBytes = 256 << 10
)

// TLS is for the gRPC door. Its files are PEM.
type TLS struct {
	On, Mutual          bool
	Cert, Key, RootCert string
}

func (t TLS) config() (*tls.Config, error) {
	if t.Cert == "" || t.Key == "" || t.Mutual && t.RootCert == "" {
		return nil, errors.New("TLS needs --grpc-server-cert and --grpc-server-key, and mutual TLS --grpc-root-cert too")
	}
	pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
	if err != nil {
		return nil, fmt.Errorf("--grpc-server-cert and --grpc-server-key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if t.Mutual {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if roots, err := os.ReadFile(t.RootCert); err != nil {
			return nil, fmt.Errorf("--grpc-root-cert: %w", err)
		} else if !config.ClientCAs.AppendCertsFromPEM(roots) {
			return nil, fmt.Errorf("--grpc-root-cert: %q has no PEM certificate", t.RootCert)
		}
	}
	return config, nil
}

func (d *Door) serveGRPC(listener net.Listener) error {
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2("proto")}), grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.StaticStreamWindowSize(streamWindowBytes), grpc.StaticConnWindowSize(connWindowBytes),
		grpc.ReadBufferSize(socketBufferBytes), grpc.WriteBufferSize(socketBufferBytes),
		grpc.NumStreamWorkers(uint32(16 * runtime.NumCPU())), // a new goroutine would grow its stack on every call
		experimental.BufferPool(&framePool{BufferPool: mem.DefaultBufferPool()}),
		grpc.MaxConcurrentStreams(uint32(min(d.MaxRequests, 1<<20)) + 1024), // more, so that one past the limit is refused, not held
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			response, err := handler(ctx, request)
			return response, brief(err)
		}),
		grpc.StatsHandler(connectionEnds{}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	if d.TLS.On || d.TLS.Mutual {
		config, err := d.TLS.config()
		if err != nil {
			return err
		}
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	server := grpc.NewServer(options...)
	// Inference has handlers of its own, which choose how their messages are coded.
	description := pb.GRPCInferenceService_ServiceDesc
	description.Methods = slices.DeleteFunc(slices.Clone(description.Methods), func(m grpc.MethodDesc) bool { return m.MethodName == "ModelInfer" })
	description.Streams = []grpc.StreamDesc{
		{StreamName: "ModelInfer", Handler: d.grpcInfer},
		{StreamName: "ModelStreamInfer", Handler: d.grpcStream, ClientStreams: true, ServerStreams: true},
	}
	server.RegisterService(&description, service{Door: d})
	healthpb.RegisterHealthServer(server, health{Door: d})
	go server.Serve(clientListener{listener, d}) //nolint:errcheck // it retries all but its own closing
	d.closers = append(d.closers, func(ctx context.Context) {
		defer context.AfterFunc(ctx, server.Stop)()
		server.GracefulStop()
	})
	return nil
}

func (d *Door) grpcInfer(_ any, stream grpc.ServerStream) error {
	if err := d.enter(); err != nil {
		return err
	}
	defer d.leave()
	client, message := clientOf(stream.Context()), new(received)
	client.enter()
	defer client.leave()
	defer message.free()
	message.limit = client.limit()
	err := stream.RecvMsg(message)
	if message.limit.Stop(); err != nil {
		return err
	}
	r, err := message.request()
	if err != nil {
		return brief(err)
	}
	encoded, err := infer(stream.Context(), d, r, message.arrived, func(r *reply) (mem.BufferSlice, error) { return client.encode(r, false) })
	if err != nil {
		return brief(err)
	}
	return stream.SendMsg(encoded)
}

// brief cuts an error down to what clients accept in a trailer: 8 KiB, once escaped.
func brief(err error) error {
	const most = 2500
	if err == nil {
		return nil
	} else if text := err.Error(); len(text) > most {
		return fault.New(fault.Code(err), "%s ... %s", valid(text[:most/2]), valid(text[len(text)-most/2:]))
	}
	return fault.From(err)
}

type health struct {
	healthpb.UnimplementedHealthServer
	*Door
}

func (h health) Check(context.Context, *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	if h.models.stubs.NotReady() != "" {
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, nil
}

// framePool is gRPC's own, but does not clear the buffers of frames, which it fills at once.
type framePool struct {
	mem.BufferPool
	frames sync.Pool
}

const frameBytes = 16 << 10

func (p *framePool) Get(length int) *[]byte {
	if length <= frameBytes/2 || length > frameBytes {
		return p.BufferPool.Get(length)
	}
	buffer, ok := p.frames.Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, frameBytes))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

func (p *framePool) Put(buffer *[]byte) {
	if cap(*buffer) == frameBytes {
		p.frames.Put(buffer)
	} else {
		p.BufferPool.Put(buffer)
	}
}
