package control

import (
	"context"
	"log/slog"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	"github.com/tensorduct/tensorduct/internal/custody"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Server is the daemon's end of the control channel. It admits processes of its
// own user, root, and those that a [ListenOption] names. It logs to [slog.Default].
type Server struct {
	socket          string
	lock            *os.File
	control, broker net.Listener
	supervisor      custody.Supervisor
}

// Listen takes socket, or [DefaultSocket] if that is empty. It replaces a stale
// socket, and fails if a daemon is alive there. Follow it with [Server.Serve].
func Listen(socket string, opts ...ListenOption) (*Server, error) {
	socket, err := resolveSocket(socket)
	if err != nil {
		return nil, err
	}
	s, access := &Server{socket: socket}, newAccess(opts)
	if s.lock, err = lockSocket(socket, access); err != nil {
		return nil, err
	}
	// The broker comes first: a client that reaches gRPC may use it at once.
	if s.broker, err = listen("unixpacket", socket+brokerSuffix, access); err != nil {
		_ = s.lock.Close()
		return nil, err
	}
	if s.control, err = listen("unix", socket, access); err != nil {
		_ = s.broker.Close()
		_ = s.lock.Close()
		return nil, err
	}
	return s, nil
}

// Socket returns the absolute path that the server listens on.
func (s *Server) Socket() string { return s.socket }

// Supervise is for the tensorduct command, which starts stubs of its own. Its
// argument's type is not public. Call it before Serve.
func (s *Server) Supervise(supervisor custody.Supervisor) { s.supervisor = supervisor }

// Serve answers clients until ctx ends, then removes the sockets and returns nil.
// Links that it has brokered carry on without it. Call it once.
func (s *Server) Serve(ctx context.Context) error {
	defer s.lock.Close()
	service := &service{
		broker:      broker{deposits: map[string]deposit{}},
		supervisor:  s.supervisor,
		health:      health.NewServer(),
		log:         slog.Default(),
		instances:   map[uint64]*instance{},
		watchers:    map[*watcher]struct{}{},
		topics:      map[string]*topic{},
		subscribers: map[uint64]*instance{},
		statistics:  statistics{open: map[*account]struct{}{}, closed: map[string]*controlpb.Statistics{}},
	}
	var stopServing context.CancelFunc
	service.serving, stopServing = context.WithCancel(ctx)
	defer service.settling.Wait()
	defer stopServing()
	framing, stopFraming := context.WithCancel(ctx)
	service.broker.framed = &framedServer{ctx: framing, service: service}
	if s.supervisor != nil {
		s.supervisor.Attach(service.relist)
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	controlpb.RegisterControlServer(server, service)
	healthpb.RegisterHealthServer(server, service.health)

	served := make(chan error, 1)
	go func() {
		served <- server.Serve(s.control)
		_ = s.broker.Close()
	}()
	defer context.AfterFunc(ctx, server.Stop)()
	service.broker.serve(s.broker)
	stopFraming()
	server.Stop()
	service.broker.framed.handlers.Wait()
	if err := <-served; ctx.Err() == nil {
		return err
	}
	return nil
}

// callerPID returns the pid of a call's client.
func callerPID(ctx context.Context) int32 {
	caller, _ := peer.FromContext(ctx)
	return int32(caller.Addr.(peerAddress))
}
