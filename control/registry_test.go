package control

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/shm"
)

func TestWatchFollowsInstances(t *testing.T) {
	c := newDaemon(t)
	b := watch(t, c, "net", nil)
	assert.Empty(t, b.next())
	register(t, c, 1, newModel("other"))
	assert.Empty(t, b.next()) // which names the other model
	first := register(t, c, 9, newModel("net"))
	assert.Equal(t, []uint64{9}, b.next())
	second := register(t, c, 5, newModel("net"))
	assert.Equal(t, []uint64{5, 9}, b.next())

	first.leave()
	assert.Equal(t, []uint64{5}, b.next())
	require.NoError(t, second.stream.CloseSend())
	_, err := second.stream.Recv()
	assert.ErrorIs(t, err, io.EOF)
	assert.Empty(t, b.next())
}

func TestGetModel(t *testing.T) {
	c := newDaemon(t)
	request := &controlpb.GetModelRequest{Name: "net"}
	_, err := c.GetModel(testContext(t), request)
	assertStatus(t, err, codes.NotFound, `model "net" has no running instance`)

	register(t, c, 1, newModel("net"))
	model, err := c.GetModel(testContext(t), request)
	require.NoError(t, err)
	assert.EqualExportedValues(t, newModel("net"), model)
}

func TestInstancesMustAgree(t *testing.T) {
	c := newDaemon(t)
	first := register(t, c, 1, newModel("net"))
	var changed *controlpb.Model
	for _, change := range []func(*controlpb.Model){
		func(m *controlpb.Model) { m.Decoupled = true },
		func(m *controlpb.Model) { m.Inputs[0].Shape[1] = 4 },
		func(m *controlpb.Model) { m.Inputs[1].Optional = false },
		func(m *controlpb.Model) { m.Outputs[0], m.Outputs[1] = m.Outputs[1], m.Outputs[0] },
	} {
		changed = newModel("net")
		change(changed)
		assertStatus(t, refusal(t, c, 2, changed), codes.AlreadyExists, `model "net" is already served`)
	}
	assertStatus(t, refusal(t, c, 1, newModel("net")), codes.Unavailable, "still registered")

	b := watch(t, c, "net", nil)
	assert.Equal(t, []uint64{1}, b.next())
	first.leave()
	assert.Empty(t, b.next())
	register(t, c, 1, changed) // the name and the id are free again
}

func TestInvalidRegistrations(t *testing.T) {
	c := newDaemon(t)
	for want, change := range map[string]func(*controlpb.Model){
		"the name is empty":                    func(m *controlpb.Model) { m.Name = "" },
		`input "image" is declared twice`:      func(m *controlpb.Model) { m.Inputs[1].Name = "image" },
		`"label": it has no valid datatype`:    func(m *controlpb.Model) { m.Outputs[1].DataType = 257 },
		`"scores": shape [-2] has a dimension`: func(m *controlpb.Model) { m.Outputs[0].Shape[0] = -2 },
	} {
		model := newModel("net")
		change(model)
		assertStatus(t, refusal(t, c, 1, model), codes.InvalidArgument, want)
	}
	assertStatus(t, refusal(t, c, 1, nil), codes.InvalidArgument, "the name is empty")
	assertStatus(t, refusal(t, c, 0, newModel("net")), codes.InvalidArgument, "instance id")
	_, err := offer(t, c, nil).stream.Recv()
	assertStatus(t, err, codes.InvalidArgument, "must be a registration")
	_, err = watch(t, c, "two\nlines", nil).stream.Recv()
	assertStatus(t, err, codes.InvalidArgument, "control characters")
}

func TestRefusalUsesUpTheTicket(t *testing.T) {
	c := newDaemon(t)
	ticket := depositFile(t, c, newCounters(t).File())
	_, err := offer(t, c, &controlpb.Registration{InstanceId: 1, CountersTicket: ticket}).stream.Recv()
	assertStatus(t, err, codes.InvalidArgument, "the name is empty")
	_, err = c.Claim(ticket)
	assertStatus(t, err, codes.Unavailable, "unknown, used or expired")
}

func TestBadCounters(t *testing.T) {
	c := newDaemon(t)
	small, err := shm.Create(4096, shm.ReadOnly)
	require.NoError(t, err)
	defer small.Close()
	for _, bad := range []struct {
		ticket func() []byte
		code   codes.Code
		want   string
	}{
		{func() []byte { return make([]byte, ticketBytes) }, codes.Unavailable, "the ticket is unknown"},
		{func() []byte { return depositFile(t, c, small.File()) }, codes.InvalidArgument, "has 4096 bytes"},
		{func() []byte { _, ticket := depositSocket(t, c); return ticket }, codes.InvalidArgument, "not a memfd"},
	} {
		_, err := offer(t, c, &controlpb.Registration{InstanceId: 1, Model: newModel("net"), CountersTicket: bad.ticket()}).stream.Recv()
		assertStatus(t, err, bad.code, bad.want)
		_, err = watch(t, c, "net", bad.ticket()).stream.Recv()
		assertStatus(t, err, bad.code, bad.want)
	}
}

func TestHealth(t *testing.T) {
	c := newDaemon(t)
	ctx, health := testContext(t), healthpb.NewHealthClient(c.conn)
	daemon, err := health.Check(ctx, &healthpb.HealthCheckRequest{})
	require.NoError(t, err)
	assert.Equal(t, healthpb.HealthCheckResponse_SERVING, daemon.GetStatus())
	request := &healthpb.HealthCheckRequest{Service: "net"}
	_, err = health.Check(ctx, request)
	assertStatus(t, err, codes.NotFound, "unknown service")

	stream, err := health.Watch(ctx, request)
	require.NoError(t, err)
	expect := func(want healthpb.HealthCheckResponse_ServingStatus) {
		got, err := stream.Recv()
		require.NoError(t, err)
		assert.Equal(t, want, got.GetStatus())
	}
	expect(healthpb.HealthCheckResponse_SERVICE_UNKNOWN)
	stub := register(t, c, 1, newModel("net"))
	expect(healthpb.HealthCheckResponse_SERVING)
	stub.leave()
	expect(healthpb.HealthCheckResponse_NOT_SERVING)
}
