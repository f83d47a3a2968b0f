package door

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
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/experimental"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

const (
	maxMessageBytes = math.MaxInt32 // protobuf's own limit
	// Fixed windows spare the pings that would size them. A stream's window is what
	// its client can make gRPC hold before the request is admitted.
	leastWindowBytes  = 64 << 10
	mostWindowBytes   = 8 << 20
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
	windowBytes := min(max(d.ordinary.Limit()/4/max(d.MaxRequests, 1), leastWindowBytes), mostWindowBytes)
	d.replyPieces = &piecePool{sizeBytes: int(min(windowBytes, socketBufferBytes))}
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2("proto")}),
		grpc.StaticStreamWindowSize(int32(windowBytes)), grpc.StaticConnWindowSize(connWindowBytes),
		grpc.ReadBufferSize(socketBufferBytes), grpc.WriteBufferSize(socketBufferBytes),
		grpc.NumStreamWorkers(uint32(16 * runtime.NumCPU())), // a new goroutine would grow its stack on every call
		experimental.BufferPool(&framePool{frames: piecePool{sizeBytes: frameBytes}}),
		grpc.MaxConcurrentStreams(uint32(min(d.MaxRequests, 1<<20)) + 1024), // more, so that one past the limit is refused, not held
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
	// Every method has a handler of the door's, which admits its message before reading it.
	description := pb.GRPCInferenceService_ServiceDesc
	description.Streams = []grpc.StreamDesc{{StreamName: "ModelStreamInfer", Handler: d.grpcStream, ClientStreams: true, ServerStreams: true}}
	for _, method := range description.Methods {
		handler := d.grpcUnary(method.Handler)
		if method.MethodName == "ModelInfer" {
			handler = d.grpcInfer
		}
		description.Streams = append(description.Streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: handler})
	}
	description.Methods = nil
	server.RegisterService(&description, service{Door: d})
	healthpb.RegisterHealthServer(server, health{Door: d})
	go server.Serve(addressedListener{listener}) //nolint:errcheck // it retries all but its own closing
	d.closers = append(d.closers, func(ctx context.Context) {
		defer context.AfterFunc(ctx, server.Stop)()
		server.GracefulStop()
	})
	return nil
}

func (d *Door) grpcUnary(method grpc.MethodHandler) grpc.StreamHandler {
	return func(server any, stream grpc.ServerStream) error {
		call, ctx := d.newRPC(stream), stream.Context()
		defer call.close()
		response, err := method(server, ctx, func(request any) error {
			in, err := call.onlyMessage()
			if err != nil {
				return err
			}
			if err := in.unmarshal(ctx, request.(proto.Message)); err != nil {
				return err
			}
			return in.expectEnd()
		}, nil)
		if err != nil {
			return brief(err)
		}
		return call.send(response)
	}
}

func (d *Door) grpcInfer(_ any, stream grpc.ServerStream) error {
	call := d.newRPC(stream)
	defer call.close()
	return brief(call.infer(stream.Context()))
}

func (r *rpc) infer(ctx context.Context) error {
	in, err := r.onlyMessage()
	if err != nil {
		return err
	}
	message, err := in.inference(ctx)
	defer message.leave()
	if err != nil {
		return err
	}
	if err := in.expectEnd(); err != nil {
		return err
	}
	request, err := message.request()
	if err != nil {
		return err
	}
	encoded, err := infer(ctx, r.door, request, message.arrived, func(r *reply) (encodedReply, error) { return r.encode(false) })
	if err != nil {
		return err
	}
	return r.sendReply(encoded)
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

func (h health) Check(ctx context.Context, _ *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	conn := connOf(ctx)
	conn.Enter()
	defer conn.Leave()
	if h.models.stubs.NotReady() != "" {
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, nil
}

// piecePool has buffers of one size, and does not clear them, since their users fill them at once.
type piecePool struct {
	sizeBytes int
	free      sync.Pool
}

func (p *piecePool) Get(length int) *[]byte {
	buffer, ok := p.free.Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, p.sizeBytes))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

func (p *piecePool) Put(buffer *[]byte) { p.free.Put(buffer) }

// framePool is gRPC's own, but for the buffers of full frames.
type framePool struct{ frames piecePool }

const frameBytes = 16 << 10

func (p *framePool) Get(length int) *[]byte {
	if length <= frameBytes/2 || length > frameBytes {
		return mem.DefaultBufferPool().Get(length)
	}
	return p.frames.Get(length)
}

func (p *framePool) Put(buffer *[]byte) {
	if cap(*buffer) == frameBytes {
		p.frames.Put(buffer)
	} else {
		mem.DefaultBufferPool().Put(buffer)
	}
}
