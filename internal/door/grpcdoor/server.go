package grpcdoor

import (
	"context"
	"math"
	"net"
	"runtime"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/experimental"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/tensorduct/tensorduct/internal/door"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

const (
	maxMessageBytes = math.MaxInt32 // protobuf's own limit
	// Fixed windows spare the pings that would size them. A stream's window is what
	// the client can make gRPC hold before the request is admitted.
	leastWindowBytes  = 64 << 10
	mostWindowBytes   = 8 << 20
	connWindowBytes   = 64 << 20
	socketBufferBytes = 256 << 10
)

// Server serves gRPC until [Server.Shutdown]. Server implements [door.Server].
type Server struct {
	door        *door.Door
	grpc        *grpc.Server
	replyPieces *piecePool
}

// Serve starts to serve a door, on a listener from [door.Door.Listen]. After an error the
// listener is still the caller's to close.
func Serve(d *door.Door, listener net.Listener, security TLS) (*Server, error) {
	windowBytes := min(max(d.OrdinaryLimit()/4/max(d.MaxRequests, 1), leastWindowBytes), mostWindowBytes)
	s := &Server{door: d, replyPieces: &piecePool{sizeBytes: int(min(windowBytes, socketBufferBytes))}}
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2("proto")}),
		grpc.StaticStreamWindowSize(int32(windowBytes)), grpc.StaticConnWindowSize(connWindowBytes),
		grpc.ReadBufferSize(socketBufferBytes), grpc.WriteBufferSize(socketBufferBytes),
		grpc.NumStreamWorkers(uint32(16 * runtime.NumCPU())), // a new goroutine would grow its stack on every call
		experimental.BufferPool(&framePool{frames: piecePool{sizeBytes: frameBytes}}),
		grpc.MaxConcurrentStreams(uint32(min(d.MaxRequests, 1<<20)) + 1024), // more, so that a request past the limit is refused, not held
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	if security.Security != Plaintext {
		config, err := security.config()
		if err != nil {
			return nil, err
		}
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	s.grpc = grpc.NewServer(options...)
	s.grpc.RegisterService(s.describeService(), door.Service{Door: d})
	healthpb.RegisterHealthServer(s.grpc, health{door: d})
	go s.grpc.Serve(addressedListener{listener}) //nolint:errcheck // Serve retries all but its own closing
	return s, nil
}

// describeService gives every method a handler that admits a message before reading the message.
func (s *Server) describeService() *grpc.ServiceDesc {
	description := pb.GRPCInferenceService_ServiceDesc
	description.Streams = []grpc.StreamDesc{{StreamName: "ModelStreamInfer", Handler: s.handleStream, ClientStreams: true, ServerStreams: true}}
	for _, method := range description.Methods {
		handler := s.handleUnary(method.Handler)
		if method.MethodName == "ModelInfer" {
			handler = s.handleInfer
		}
		description.Streams = append(description.Streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: handler})
	}
	description.Methods = nil
	return &description
}

// Shutdown implements [door.Server].
func (s *Server) Shutdown(ctx context.Context) {
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.grpc.GracefulStop()
}
