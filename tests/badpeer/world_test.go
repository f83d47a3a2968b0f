package badpeer

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/control"
	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/shm"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	patience    = testkit.Timeout / 3 // with what should happen at once
	budgetBytes = 32 << 20            // of every real process
)

var languages, roles = []string{"go", "python", "c"}, []string{"stub", "backend"}

func setting(t *testing.T, name string, usual int) int {
	value, err := strconv.Atoi(cmp.Or(os.Getenv("TENSORDUCT_TEST_"+name), strconv.Itoa(usual)))
	require.NoError(t, err)
	return value
}

func python(t *testing.T, script string) []string {
	path, err := filepath.Abs("../../python")
	require.NoError(t, err)
	return []string{"env", "PYTHONPATH=" + path + ":" + os.Getenv("PYTHONPATH"), cmp.Or(os.Getenv("TENSORDUCT_TEST_PYTHON"), "python3"), "-B", script}
}

// world is a daemon, one real process in a role, and the mocks that are linked to it.
type world struct {
	t              *testing.T // the innermost
	language, role string
	path           string
	control        *control.Client
	daemon, real   *testkit.Process
	mocks          map[*mock]bool
	instances      uint64
}

func emptyWorld(t *testing.T, language, role string) *world {
	w := &world{t: t, language: language, role: role, path: testkit.Socket(t), mocks: map[*mock]bool{}}
	w.daemon = w.start("go", "daemon")
	var err error
	w.control, err = control.NewClient(w.path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = w.control.Close() })
	require.NoError(t, w.control.WaitReady(w.context(), ""))
	return w
}

func newWorld(t *testing.T, language, role string) *world {
	w := emptyWorld(t, language, role)
	w.real = w.start(language, role, "mock")
	return w
}

// against runs a test with a real process in each language and each of some roles.
func against(t *testing.T, roles []string, test func(*testing.T, *world)) {
	againstEach(t, languages, roles, test)
}

func againstEach(t *testing.T, languages, roles []string, test func(*testing.T, *world)) {
	for _, role := range roles {
		for _, language := range languages {
			t.Run(language+" "+role, func(t *testing.T) {
				t.Parallel()
				test(t, newWorld(t, language, role))
			})
		}
	}
}

func (w *world) run(name string, test func(*testing.T)) {
	outer := w.t
	outer.Run(name, func(t *testing.T) {
		w.t = t
		test(t)
	})
	w.t = outer
}

func (w *world) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	w.t.Cleanup(cancel)
	return ctx
}

func (w *world) start(language string, args ...string) *testkit.Process {
	command := python(w.t, "peer/peer.py")
	switch language {
	case "go":
		command = testkit.Build(w.t, "tests/badpeer/peer", "")
	case "c":
		command = testkit.BuildC(w.t, "badpeer")
	}
	return w.launch(command, args...)
}

func (w *world) launch(command []string, args ...string) *testkit.Process {
	t := w.t
	p := testkit.Start(t, w.path, append([]string{"env", "TENSORDUCT_BUDGET=" + strconv.Itoa(budgetBytes)}, command...), args...)
	t.Cleanup(func() { testkit.RequireNoFinding(t, p.Output()) })
	return p
}

// connect returns a mock that has made a proper link, and announced its heap as segment 1.
func (w *world) connect() *mock { return w.connectOffering(0) }

func (w *world) connectOffering(features byte) *mock {
	m := w.newMock()
	m.features = features
	m.handshake()
	_ = m.farSocket.Close()
	return m
}

func (m *mock) handshake() {
	const featuresAt = 8
	greeting := hello()
	greeting[featuresAt] = m.features
	require.NoError(m.t, m.greet(func() { m.post(greeting, m.own.File, m.table.File()) }))
	m.await("the hello arrives", func() bool { return m.peer.memory != nil })
	m.post(announcement(1), m.heap.File)
}

// greet gets the mock a socket, on which sayHello speaks first. It returns a stub's refusal.
func (m *mock) greet(sayHello func()) error {
	switch m.role {
	case "stub":
		return m.openLink(sayHello)
	case "subscriber":
		_, err := m.dial(m.watchTopic(), sayHello)
		return err
	case "publisher":
		m.register(&controlpb.Model{Name: topicName, Subscription: &controlpb.Subscription{Depth: depth}}, sayHello)
	default:
		m.register(mockModel(), sayHello)
	}
	return nil
}

var tensorNames = []string{"x", "words", "bits", "floats", "spare"} // no plan has the last

func (m *mock) dial(instance uint64, sayHello func()) (_ *controlpb.OpenLinkResponse, err error) {
	m.socket, m.farSocket, err = shm.SocketPair()
	require.NoError(m.t, err)
	ticket, err := m.control.Deposit(m.farSocket)
	require.NoError(m.t, err)
	sayHello()
	return m.control.OpenLink(m.context(), &controlpb.OpenLinkRequest{InstanceId: instance, SocketTicket: ticket})
}

func (m *mock) openLink(sayHello func()) error {
	ctx := m.context()
	require.NoError(m.t, m.control.WaitReady(ctx, "real"))
	status, err := m.control.Status(ctx, new(controlpb.StatusRequest))
	require.NoError(m.t, err)
	instance := status.GetModels()[0].GetInstances()[0].GetInstanceId()
	link, err := m.dial(instance, sayHello)
	if err != nil {
		return err
	}
	plan, err := m.control.PreparePlan(ctx, &controlpb.PreparePlanRequest{
		InstanceId: instance, LinkId: link.GetLinkId(), Plan: &controlpb.Plan{Inputs: tensorNames[:4]},
	})
	require.NoError(m.t, err)
	m.plan = plan.GetPlanId()
	return nil
}

func mockModel() *controlpb.Model {
	model := &controlpb.Model{Name: "mock", Inputs: []*controlpb.TensorSpec{{Name: "x", DataType: typeUint8, AnyShape: true}}}
	for i, dataType := range []controlpb.DataType{typeUint8, typeBytes, typeBool, typeFP32, typeUint8} {
		model.Outputs = append(model.Outputs, &controlpb.TensorSpec{Name: tensorNames[i], DataType: dataType, AnyShape: true})
	}
	return model
}

// register adds an instance that takes one link, and agrees to any plan.
func (m *mock) register(model *controlpb.Model, sayHello func()) {
	ticket, err := m.control.Deposit(m.table.File())
	require.NoError(m.t, err)
	ctx, leave := context.WithCancel(context.Background())
	m.leave = leave
	stream, err := m.control.Register(ctx)
	require.NoError(m.t, err)
	m.instances++
	require.NoError(m.t, stream.Send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Registration{
		Registration: &controlpb.Registration{InstanceId: m.instances, Model: model, CountersTicket: ticket},
	}}))
	agree := func(command *controlpb.StubCommand) error {
		return stream.Send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Result{
			Result: &controlpb.CommandResult{CommandId: command.GetCommandId(), Id: 1},
		}})
	}
	timer := time.AfterFunc(patience, leave)
	command, err := stream.Recv()
	for err == nil && command.GetPublishers() != nil {
		command, err = stream.Recv()
	}
	timer.Stop()
	require.NoError(m.t, err, "no backend asked for a link")
	m.socket, err = m.control.Claim(command.GetAcceptLink().GetSocketTicket())
	require.NoError(m.t, err)
	sayHello()
	require.NoError(m.t, agree(command))
	go func() {
		for command, err := stream.Recv(); err == nil; command, err = stream.Recv() {
			if command.GetAddPlan() != nil {
				_ = agree(command) // Recv has the reason for any failure
			}
		}
	}()
}
