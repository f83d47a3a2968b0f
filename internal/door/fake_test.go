package door_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/connections"
	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/access"
	"github.com/tensorduct/tensorduct/internal/door/grpcdoor"
	"github.com/tensorduct/tensorduct/internal/door/httpdoor"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/repository"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	"github.com/tensorduct/tensorduct/internal/testkit"
	pb "github.com/tensorduct/tensorduct/internal/tritonpb"
	"github.com/tensorduct/tensorduct/stub"
	"github.com/tensorduct/tensorduct/tensor"
)

// fakeSupervisor answers from its fields, which a test sets before the door opens.
type fakeSupervisor struct {
	versions  map[string]*fakeVersion // by model
	entries   []roster.Entry
	available []string
	notReady  string
	failure   error // of every Hold, Load and Unload

	mu     sync.Mutex
	orders []order
}

// order is a load or an unload that the door has asked for.
type order struct {
	verb, model string
	override    repository.Override
	dependents  bool
}

func (s *fakeSupervisor) Hold(name, _ string) (door.Version, error) {
	v := s.versions[name]
	if v == nil {
		return nil, cmp.Or(s.failure, fault.New(codes.NotFound, "there is no model %q", name))
	}
	v.holds.Add(1)
	return v, nil
}

func (s *fakeSupervisor) Index() []roster.Entry        { return slices.Clone(s.entries) }
func (s *fakeSupervisor) Available() ([]string, error) { return s.available, nil }
func (s *fakeSupervisor) NotReady() string             { return s.notReady }
func (s *fakeSupervisor) HasLiveSequences() bool       { return false }

func (s *fakeSupervisor) Load(_ context.Context, name string, override repository.Override) error {
	return s.take(order{verb: "load", model: name, override: override})
}

func (s *fakeSupervisor) Unload(_ context.Context, name string, dependents bool) error {
	return s.take(order{verb: "unload", model: name, dependents: dependents})
}

func (s *fakeSupervisor) take(o order) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.orders = append(s.orders, o)
	return s.failure
}

func (s *fakeSupervisor) taken() []order {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.orders)
}

type fakeVersion struct {
	roster.Version
	ready bool
	holds atomic.Int64
}

// newVersion returns version 3 of a Python model with an input x and an output y, each one INT32.
// No process serves the version's address unless the test starts a stub.
func newVersion(name string, ready bool) *fakeVersion {
	config := &pb.ModelConfig{
		Name: name, Backend: repository.Python,
		Input:  []*pb.ModelInput{{Name: "x", DataType: pb.DataType_TYPE_INT32, Dims: []int64{1}}},
		Output: []*pb.ModelOutput{{Name: "y", DataType: pb.DataType_TYPE_INT32, Dims: []int64{1}}},
	}
	model := &repository.Model{Name: name, Config: config, Versions: []int64{3, 2}}
	return &fakeVersion{Version: roster.Version{Model: model, Number: "3", Address: name + "-stub", Config: config}, ready: ready}
}

func (v *fakeVersion) Describe() *roster.Version { return &v.Version }
func (v *fakeVersion) Ready() bool               { return v.ready }
func (v *fakeVersion) Life() context.Context     { return context.Background() }
func (v *fakeVersion) Release()                  { v.holds.Add(-1) }

// clients reach one door by both protocols.
type clients struct {
	pb.GRPCInferenceServiceClient
	health healthpb.HealthClient
	t      *testing.T
	socket string // of the control channel
	url    string
}

// open serves a door to a fake supervisor until the test ends, and then checks that every hold was released.
func open(t *testing.T, supervisor *fakeSupervisor) *clients {
	daemon, err := control.Listen(testkit.Socket(t))
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, daemon.Serve(t.Context())) })
	t.Cleanup(serving.Wait)

	d, err := door.New(daemon.Socket(), supervisor, door.Options{
		MaxHTTPBytes: 1 << 20, MaxRequests: 8, TransferTimeout: testkit.Timeout, AdmissionTimeout: testkit.Timeout, RawOrder: tensor.LittleEndian,
	})
	require.NoError(t, err)
	listen := func() *connections.Listener {
		tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		return d.Listen(tcp)
	}
	httpListener, grpcListener := listen(), listen()
	httpServer, err := httpdoor.Serve(d, httpListener, httpdoor.Routes(d, nil), access.TLS{})
	require.NoError(t, err)
	grpcServer, err := grpcdoor.Serve(d, grpcListener, access.Policy{})
	require.NoError(t, err)
	conn, err := grpc.NewClient(grpcListener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, conn.Close())
		d.Close(httpServer, grpcServer)
		for name, v := range supervisor.versions {
			assert.Zero(t, v.holds.Load(), "holds on %s", name)
		}
	})
	return &clients{
		GRPCInferenceServiceClient: pb.NewGRPCInferenceServiceClient(conn), health: healthpb.NewHealthClient(conn),
		t: t, socket: daemon.Socket(), url: "http://" + httpListener.Addr().String(),
	}
}

// requireHTTP sends a request such as "GET /v2", and checks the answer. An empty wantJSON stands for an empty body.
func (c *clients) requireHTTP(route, body string, wantStatus int, wantJSON string) {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	require.NoError(c.t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(c.t, err)
	answer, err := io.ReadAll(response.Body)
	require.NoError(c.t, errors.Join(err, response.Body.Close()))
	require.Equal(c.t, wantStatus, response.StatusCode, "%s: %s", route, answer)
	if wantJSON == "" {
		require.Empty(c.t, answer, route)
	} else {
		require.JSONEq(c.t, wantJSON, string(answer), route)
	}
}

// serveEcho runs a stub whose output y is its input x, until the test ends.
func (c *clients) serveEcho(name string) {
	model := stub.Model{
		Name:    name,
		Inputs:  []tensor.Spec{{Name: "x", DataType: tensor.Int32, Shape: tensor.Shape{1}}},
		Outputs: []tensor.Spec{{Name: "y", DataType: tensor.Int32, Shape: tensor.Shape{1}}},
	}
	echo := func(call stub.Call) error {
		x, err := call.Input("x")
		if err != nil {
			return err
		}
		return call.SetOutput("y", x)
	}
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(c.t, stub.Serve(c.t.Context(), model, echo, stub.WithSocket(c.socket))) })
	c.t.Cleanup(serving.Wait)
	daemon, err := control.NewClient(c.socket)
	require.NoError(c.t, err)
	require.NoError(c.t, errors.Join(daemon.WaitReady(c.t.Context(), name), daemon.Close()))
}
