package control

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/shm"
)

// beginPlan asks instance 1 for a valid plan.
func beginPlan(ctx context.Context, c *Client, linkID uint64) (wait func() (*controlpb.PreparePlanResponse, error)) {
	return begin(func() (*controlpb.PreparePlanResponse, error) {
		return c.PreparePlan(ctx, &controlpb.PreparePlanRequest{
			InstanceId: 1, LinkId: linkID, Plan: &controlpb.Plan{Inputs: []string{"image"}, Outputs: []string{"label"}},
		})
	})
}

func beginLink(ctx context.Context, c *Client, ticket []byte) (wait func() (*controlpb.OpenLinkResponse, error)) {
	return begin(func() (*controlpb.OpenLinkResponse, error) {
		return c.OpenLink(ctx, &controlpb.OpenLinkRequest{InstanceId: 1, SocketTicket: ticket})
	})
}

func TestLinkOutlivesTheDaemon(t *testing.T) {
	checkDescriptors(t)
	socket := testkit.Socket(t)
	stop, c := serve(t, socket), newClient(t, socket)
	stub := register(t, c, 1, newModel("net"))
	backendEnd, ticket := depositSocket(t, c)
	wait := beginLink(testContext(t), c, ticket)

	command := stub.command()
	assert.Equal(t, ownPID, command.GetAcceptLink().GetBackendPid())
	stubEnd, err := c.Claim(command.GetAcceptLink().GetSocketTicket())
	require.NoError(t, err)
	defer stubEnd.Close()
	stub.answer(command, &controlpb.CommandResult{Id: 77})
	link, err := wait()
	require.NoError(t, err)
	assert.EqualExportedValues(t, &controlpb.OpenLinkResponse{LinkId: 77, Model: newModel("net"), StubPid: ownPID}, link)

	stop()
	require.NoError(t, shm.Send(backendEnd, []byte("hello")))
	message := make([]byte, 8)
	n, _, err := shm.Receive(stubEnd, message, testkit.Timeout)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(message[:n]))
}

func TestFailedLinkClosesItsSocket(t *testing.T) {
	c := newDaemon(t)
	fails := func(code codes.Code, message string, meanwhile func()) {
		backendEnd, ticket := depositSocket(t, c)
		wait := beginLink(testContext(t), c, ticket)
		meanwhile()
		_, err := wait()
		assertStatus(t, err, code, message)
		_, err = c.Claim(ticket)
		assertStatus(t, err, codes.Unavailable, "unknown, used or expired")
		_, _, err = shm.Receive(backendEnd, make([]byte, 1), testkit.Timeout)
		assert.ErrorIs(t, err, io.EOF)
	}
	fails(codes.Unavailable, "instance 0000000000000001 is not registered", func() {})
	stub := register(t, c, 1, newModel("net"))
	fails(codes.ResourceExhausted, "100% full", func() {
		stub.answer(stub.command(), &controlpb.CommandResult{Code: uint32(codes.ResourceExhausted), Message: "100% full"})
	})
	fails(codes.Unavailable, "has left", func() {
		stub.command()
		stub.leave()
	})
}

func TestOnlyValidPlansReachTheStub(t *testing.T) {
	c := newDaemon(t)
	stub := register(t, c, 1, newModel("net"))
	for want, plan := range map[string]*controlpb.Plan{
		`has no input "photo"`:                        {Inputs: []string{"image", "photo"}},
		`input "image" of model "net" is named twice`: {Inputs: []string{"image", "image"}},
		`needs the inputs ["image"]`:                  {Inputs: []string{"mask"}},
		`has no output "image"`:                       {Inputs: []string{"image"}, Outputs: []string{"image"}},
		`output "label" of model "net" is named`:      {Inputs: []string{"image"}, Outputs: []string{"label", "label"}},
		`which were not given`:                        nil,
	} {
		_, err := c.PreparePlan(testContext(t), &controlpb.PreparePlanRequest{InstanceId: 1, LinkId: 3, Plan: plan})
		assertStatus(t, err, codes.InvalidArgument, want)
	}

	wait := beginPlan(testContext(t), c, 7)
	command := stub.command()
	assert.EqualExportedValues(t,
		&controlpb.AddPlan{LinkId: 7, Plan: &controlpb.Plan{Inputs: []string{"image"}, Outputs: []string{"label"}}}, command.GetAddPlan())
	stub.answer(command, &controlpb.CommandResult{Id: 42})
	plan, err := wait()
	require.NoError(t, err)
	assert.EqualValues(t, 42, plan.GetPlanId())
}

func TestPlanIDIsNeverCutShort(t *testing.T) {
	c := newDaemon(t)
	stub := register(t, c, 1, newModel("net"))
	wait := beginPlan(testContext(t), c, 7)
	stub.answer(stub.command(), &controlpb.CommandResult{Id: 1<<32 + 1})
	_, err := wait()
	assertStatus(t, err, codes.Internal, "plan id 4294967297")
}

func TestResultsFindTheirCommands(t *testing.T) {
	c := newDaemon(t)
	stub := register(t, c, 1, newModel("net"))
	hasty, giveUp := context.WithCancel(testContext(t))
	defer giveUp()
	waitHasty, late := beginPlan(hasty, c, 0), stub.command()
	giveUp()
	_, err := waitHasty()
	assertStatus(t, err, codes.Canceled, "canceled")

	waitFirst, first := beginPlan(testContext(t), c, 1), stub.command()
	waitSecond, second := beginPlan(testContext(t), c, 2), stub.command()
	require.NoError(t, stub.stream.Send(&controlpb.StubMessage{}), "a message of a later version")
	stub.answer(late, &controlpb.CommandResult{Id: 99})
	stub.answer(second, &controlpb.CommandResult{Id: 20})
	stub.answer(second, &controlpb.CommandResult{Id: 99})
	stub.answer(first, &controlpb.CommandResult{Id: 10})
	for want, wait := range map[uint32]func() (*controlpb.PreparePlanResponse, error){10: waitFirst, 20: waitSecond} {
		plan, err := wait()
		require.NoError(t, err)
		assert.Equal(t, want, plan.GetPlanId())
	}
}
