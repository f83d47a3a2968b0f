package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/door/grpcdoor"
	"github.com/tensorduct/tensorduct/internal/door/httpdoor"
	"github.com/tensorduct/tensorduct/internal/door/metrics"
	"github.com/tensorduct/tensorduct/internal/supervisor"
)

// Doors says where a daemon serves clients, and within which limits. The zero Doors are all shut.
type Doors struct {
	door.Options
	HTTP, GRPC, Metrics Address
	ExitNotice          time.Duration // for which the doors serve on, not ready, once the daemon is told to stop
}

// Address is where one protocol is served, if the protocol is allowed.
type Address struct {
	Allow bool
	Host  string
	Port  uint16
	access.Policy
}

// front is a door and the servers that lead to the door.
type front struct {
	door        *door.Door
	servers     []door.Server
	exitTimeout time.Duration
	loads       bool // clients may load models
}

// openFront starts serving the supervisor's models, and any other models that the daemon lists.
func openFront(stubs *supervisor.Supervisor, doors Doors) (*front, error) {
	d, err := door.New(stubs.Socket, supervision{stubs}, doors.Options)
	if err != nil {
		return nil, err
	}
	f := &front{door: d, exitTimeout: stubs.ExitTimeout, loads: stubs.Explicit}
	err = f.listen("http", doors.HTTP, func(l *connections.Listener) (door.Server, error) {
		return httpdoor.Serve(d, l, httpdoor.Routes(d, doors.HTTP.Rules), doors.HTTP.TLS)
	})
	if err == nil {
		err = f.listen("grpc", doors.GRPC, func(l *connections.Listener) (door.Server, error) {
			return grpcdoor.Serve(d, l, doors.GRPC.Policy)
		})
	}
	if err == nil {
		err = f.listen("metrics", doors.Metrics, func(l *connections.Listener) (door.Server, error) {
			return httpdoor.Serve(d, l, metrics.Handler(d, stubs.Metrics), access.TLS{})
		})
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// listen starts one server, if its address is allowed. name is the word in the server's flags.
func (f *front) listen(name string, address Address, serve func(*connections.Listener) (door.Server, error)) error {
	if !address.Allow {
		return nil
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(address.Host, strconv.Itoa(int(address.Port))))
	if err != nil {
		return fmt.Errorf("%w; change --%s-port or --%[2]s-address, or pass --allow-%[2]s=false", err, name)
	}
	server, err := serve(f.door.Listen(listener.(*net.TCPListener)))
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	f.servers = append(f.servers, server)
	details := []any{"door", name, "address", listener.Addr()}
	if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		details = append(details, "for_other_hosts", "--"+name+"-address 0.0.0.0")
	} else if f.loads && name != "metrics" && address.LetsAnyoneUse(access.Repository) {
		slog.Warn("whoever reaches this door can load code of their own; restrict the group model-repository, or use mutual TLS", details...)
	}
	slog.Info("listening", details...)
	return nil
}

// giveNotice returns once the notice has passed, or ctx has ended.
func (f *front) giveNotice(ctx context.Context, notice time.Duration) {
	f.door.GiveNotice(f.servers...)
	if notice > 0 {
		slog.Info("stopping: not ready, and still serving", "for", notice)
	}
	select {
	case <-time.After(notice):
	case <-ctx.Done():
	}
}

// drain takes no more inferences, and gives the requests and sequences under way the exit timeout.
func (f *front) drain() { f.door.Drain(f.exitTimeout, f.servers...) }

func (f *front) close() { f.door.Close(f.servers...) }

// supervision is the supervisor as a [door.Supervisor].
type supervision struct{ *supervisor.Supervisor }

func (s supervision) Hold(name, number string) (door.Version, error) {
	version, err := s.Supervisor.Hold(name, number)
	if err != nil {
		return nil, err
	}
	return version, nil
}
