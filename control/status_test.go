package control

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

func TestStatusReadsTheCounters(t *testing.T) {
	c := newDaemon(t)
	read := func() *controlpb.StatusResponse {
		response, err := c.Status(testContext(t), &controlpb.StatusRequest{})
		require.NoError(t, err)
		return response
	}
	busy, idle := register(t, c, 1, newModel("zoom")), register(t, c, 2, newModel("blur"))
	testkit.Eventually(t, "no backend is listed", func() bool { return len(read().GetBackends()) == 0 })
	table := newCounters(t)
	counted, plain := watch(t, c, "zoom", depositFile(t, c, table.File())), watch(t, c, "absent", nil)
	counted.next()
	plain.next()

	table.Calls.Add(12)
	busy.table.Calls.Add(1)
	busy.table.Failed.Add(2)
	busy.table.InFlight.Add(3)
	busy.table.BusyNanos.Add(4)
	busy.table.AddCopied(5)
	busy.table.AddMemory(6 << 32)
	row, err := busy.table.OpenRow()
	require.NoError(t, err)
	row.PeerPID.Store(7)
	row.Calls.Add(8)
	row.InFlight.Add(9)
	row.LentBytes.Add(10)
	row.BorrowedBytes.Add(11)

	assert.EqualExportedValues(t, &controlpb.StatusResponse{
		DaemonPid: ownPID,
		Statistics: map[string]*controlpb.Statistics{ // as estimated for a stub that keeps none
			"blur": {},
			"zoom": {ComputeNs: 4, FailedInModel: 2, Pending: 3, Executions: map[uint32]*controlpb.Executions{1: {Count: 2, Ns: 4}}},
		},
		Models: []*controlpb.ModelStatus{
			{Model: newModel("blur"), Instances: []*controlpb.InstanceStatus{{InstanceId: 2, Pid: ownPID, Counters: &controlpb.Counters{}}}},
			{Model: newModel("zoom"), Instances: []*controlpb.InstanceStatus{{InstanceId: 1, Pid: ownPID, Counters: &controlpb.Counters{
				Calls: 1, FailedCalls: 2, InFlight: 3, BusyNs: 4, CopiedBytes: 5, MemoryBytes: 6 << 32,
				Links: []*controlpb.LinkCounters{{PeerPid: 7, Calls: 8, InFlight: 9, LentBytes: 10, BorrowedBytes: 11}},
			}}}},
		},
		Backends: []*controlpb.BackendStatus{
			{Model: "absent", Pid: ownPID},
			{Model: "zoom", Pid: ownPID, Counters: &controlpb.Counters{Calls: 12}},
		},
	}, read())

	busy.leave()
	idle.leave()
	counted.leave()
	plain.leave()
	testkit.Eventually(t, "all have left the status", func() bool {
		response := read()
		return len(response.GetModels())+len(response.GetBackends()) == 0
	})
}
