package grpcdoor

import (
	"math"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/door/compression"
	"github.com/tensorduct/tensorduct/internal/door/http2rpc"
	"github.com/tensorduct/tensorduct/internal/fault"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
)

const (
	maxMessageBytes = math.MaxInt32 // protobuf's own limit
	// A stream's window is what the client can make the daemon hold before the request is admitted.
	leastWindowBytes = 64 << 10
	mostWindowBytes  = 8 << 20
	mostPieceBytes   = 256 << 10
)

// server leads each call to its method.
type server struct {
	door       *door.Door
	rules      access.Rules
	methods    map[string]func(*rpc) error // by path
	pieceBytes int                         // of a reply, which a client must take to count as reading
}

// Serve starts to serve a door, on a listener from [door.Door.Listen]. After an error the
// listener is still the caller's to close.
func Serve(d *door.Door, listener *connections.Listener, policy access.Policy) (_ door.Server, err error) {
	windowBytes := int(min(max(d.OrdinaryLimit()/4/max(d.MaxRequests, 1), leastWindowBytes), mostWindowBytes))
	s := &server{door: d, rules: policy.Rules, methods: map[string]func(*rpc) error{}, pieceBytes: min(windowBytes, mostPieceBytes)}
	s.addUnary(&pb.GRPCInferenceService_ServiceDesc, door.Service{Door: d})
	s.addUnary(&healthpb.Health_ServiceDesc, health{door: d})
	s.methods[pb.GRPCInferenceService_ModelInfer_FullMethodName] = (*rpc).infer
	s.methods[pb.GRPCInferenceService_ModelStreamInfer_FullMethodName] = (*rpc).streamInfer
	config := http2rpc.Config{
		Handle: s.handle, WindowBytes: windowBytes, GreetingTimeout: d.TransferTimeout,
		MaxStreams: int(min(d.MaxRequests, 1<<20)) + 1024, // more, so that a request past the limit is refused, not held
	}
	config.TLS, err = policy.TLS.Config("grpc")
	if err != nil {
		return nil, err
	}
	return http2rpc.Serve(listener, config)
}

func (s *server) addUnary(description *grpc.ServiceDesc, service any) {
	for _, method := range description.Methods {
		s.methods["/"+description.ServiceName+"/"+method.MethodName] = func(r *rpc) error { return r.unary(method.Handler, service) }
	}
}

func (s *server) handle(stream *http2rpc.Stream) error {
	route := stream.Header(":path")
	method, group := s.methods[route], groups[path.Base(route)]
	if method == nil || group == "" {
		return fault.New(codes.Unimplemented, "there is no method %.300q", route)
	}
	if err := checkSecret(s.rules[group], stream); err != nil {
		return err
	}
	r := &rpc{server: s, stream: stream}
	if name := stream.Header("grpc-encoding"); name != "" && name != "identity" {
		r.encoding = compression.Named(name)
		if r.encoding == nil {
			return fault.New(codes.Unimplemented, "grpc-encoding %.50q is not supported, only gzip and deflate", name)
		}
		stream.SetEncoding(name)
	}
	conn := stream.Conn()
	conn.Enter()
	defer conn.Leave()
	r.client = s.door.Watch(conn, stream.End) // the connection's other calls go on
	defer r.client.Close()
	return method(r)
}
