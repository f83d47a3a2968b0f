package control

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/counters"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/shm"
)

var ownPID = int32(os.Getpid())

func newModel(name string) *controlpb.Model {
	return &controlpb.Model{
		Name: name,
		Inputs: []*controlpb.TensorSpec{
			{Name: "image", DataType: controlpb.DataType_DATA_TYPE_UINT8, Shape: []int64{-1, 3}},
			{Name: "mask", DataType: controlpb.DataType_DATA_TYPE_BOOL, AnyShape: true, Optional: true},
		},
		Outputs: []*controlpb.TensorSpec{
			{Name: "scores", DataType: controlpb.DataType_DATA_TYPE_FP32, Shape: []int64{10}},
			{Name: "label", DataType: controlpb.DataType_DATA_TYPE_BYTES},
		},
	}
}

func depositFile(t *testing.T, c *Client, file *os.File) []byte {
	t.Helper()
	ticket, err := c.Deposit(file)
	require.NoError(t, err)
	return ticket
}

func newCounters(t *testing.T) *counters.Table {
	t.Helper()
	table, err := counters.Create()
	require.NoError(t, err)
	t.Cleanup(table.Close)
	return table
}

// depositSocket deposits one end of a socket pair, and returns the other.
func depositSocket(t *testing.T, c *Client) (ours *os.File, ticket []byte) {
	t.Helper()
	ours, theirs, err := shm.SocketPair()
	require.NoError(t, err)
	t.Cleanup(func() { _ = ours.Close() })
	defer theirs.Close()
	return ours, depositFile(t, c, theirs)
}

// mockStub is a Register stream that the test drives.
type mockStub struct {
	t      *testing.T
	stream controlpb.Control_RegisterClient
	table  *counters.Table
	leave  context.CancelFunc
}

// offer sends a registration, with no regard for the outcome.
func offer(t *testing.T, c *Client, registration *controlpb.Registration) *mockStub {
	t.Helper()
	ctx, leave := context.WithCancel(testContext(t))
	stream, err := c.Register(ctx)
	require.NoError(t, err)
	require.NoError(t, stream.Send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Registration{Registration: registration}}))
	return &mockStub{t: t, stream: stream, leave: leave}
}

// register returns once the daemon lists the instance.
func register(t *testing.T, c *Client, id uint64, model *controlpb.Model) *mockStub {
	t.Helper()
	table := newCounters(t)
	s := offer(t, c, &controlpb.Registration{InstanceId: id, Model: model, CountersTicket: depositFile(t, c, table.File())})
	s.table = table
	b := watch(t, c, model.GetName(), nil)
	defer b.leave()
	for listed := false; !listed; {
		for _, other := range b.next() {
			listed = listed || other == id
		}
	}
	return s
}

// refusal returns the error that ends a registration.
func refusal(t *testing.T, c *Client, id uint64, model *controlpb.Model) error {
	t.Helper()
	_, err := offer(t, c, &controlpb.Registration{InstanceId: id, Model: model, CountersTicket: depositFile(t, c, newCounters(t).File())}).stream.Recv()
	return err
}

func (s *mockStub) command() *controlpb.StubCommand {
	s.t.Helper()
	command, err := s.stream.Recv()
	require.NoError(s.t, err)
	return command
}

func (s *mockStub) answer(command *controlpb.StubCommand, result *controlpb.CommandResult) {
	s.t.Helper()
	result.CommandId = command.GetCommandId()
	require.NoError(s.t, s.stream.Send(&controlpb.StubMessage{Message: &controlpb.StubMessage_Result{Result: result}}))
}

// mockBackend is a Watch stream that the test drives.
type mockBackend struct {
	t      *testing.T
	stream controlpb.Control_WatchClient
	leave  context.CancelFunc
}

func watch(t *testing.T, c *Client, model string, countersTicket []byte) *mockBackend {
	t.Helper()
	ctx, leave := context.WithCancel(testContext(t))
	stream, err := c.Watch(ctx, &controlpb.WatchRequest{Model: model, CountersTicket: countersTicket})
	require.NoError(t, err)
	return &mockBackend{t, stream, leave}
}

func (b *mockBackend) next() []uint64 {
	b.t.Helper()
	event, err := b.stream.Recv()
	require.NoError(b.t, err)
	return event.GetInstanceIds()
}

// begin starts a call that the mock stub has to answer, and returns the wait for its result.
func begin[T any](call func() (T, error)) (wait func() (T, error)) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	return func() (T, error) {
		err := <-done
		return result, err
	}
}
