package control

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"

	"github.com/tensorduct/tensorduct/internal/counters"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Status reads every peer's counters from outside, with no help from the peer.
func (s *service) Status(context.Context, *controlpb.StatusRequest) (*controlpb.StatusResponse, error) {
	response := &controlpb.StatusResponse{DaemonPid: int32(os.Getpid())}
	if s.supervisor != nil {
		response.NotReady = s.supervisor.NotReady()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	response.Statistics, response.Topics = s.statistics.report(), s.reportTopics()
	names := map[string]bool{}
	for _, inst := range s.instances {
		if !inst.retired {
			names[inst.names[0]] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		instances := s.instancesOf(name)
		model := &controlpb.ModelStatus{Model: instances[0].model.Proto(), Aliases: instances[0].names[1:]}
		model.Model.Name = name
		for _, inst := range instances {
			model.Instances = append(model.Instances,
				&controlpb.InstanceStatus{InstanceId: inst.id, Pid: inst.pid, Counters: readCounters(inst.counters)})
		}
		response.Models = append(response.Models, model)
	}
	for w := range s.watchers {
		response.Backends = append(response.Backends,
			&controlpb.BackendStatus{Model: w.model, Pid: w.pid, Counters: readCounters(w.counters)})
	}
	slices.SortFunc(response.Backends, func(a, b *controlpb.BackendStatus) int {
		return cmp.Or(cmp.Compare(a.GetModel(), b.GetModel()), cmp.Compare(a.GetPid(), b.GetPid()))
	})
	return response, nil
}

func readCounters(table *counters.Table) *controlpb.Counters {
	if table == nil {
		return nil
	}
	reading := &controlpb.Counters{
		Calls: table.Calls.Load(), FailedCalls: table.Failed.Load(), InFlight: table.InFlight.Load(),
		BusyNs: table.BusyNanos.Load(), CopiedBytes: table.Copied(), MemoryBytes: table.Memory(),
		Running: table.Running.Load(), RingFull: table.RingFull(),
	}
	for _, row := range table.Rows() {
		reading.Links = append(reading.Links, &controlpb.LinkCounters{
			PeerPid: int32(row.PeerPID.Load()), Calls: row.Calls.Load(), InFlight: row.InFlight.Load(),
			LentBytes: row.LentBytes.Load(), BorrowedBytes: row.BorrowedBytes.Load(),
			LinkId: row.LinkID.Load(), OldestLeaseNs: int64(row.OldestLease.Load()), PayloadBytes: row.PayloadBytes.Load(), Latencies: row.Latencies(),
		})
	}
	return reading
}
