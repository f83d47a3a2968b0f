package main

import (
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
)

// statusReport is what "status --json" prints. Scripts rely on its keys, so it is
// declared apart from the control channel's messages. No slice in it is nil.
type statusReport struct {
	DaemonPID int32           `json:"daemon_pid"`
	Models    []modelReport   `json:"models"`
	Backends  []backendReport `json:"backends"`
}

type modelReport struct {
	Name      string           `json:"name"`
	Decoupled bool             `json:"decoupled"`
	Inputs    []specReport     `json:"inputs"`
	Outputs   []specReport     `json:"outputs"`
	Instances []instanceReport `json:"instances"`
}

type specReport struct {
	Name     string       `json:"name"`
	DataType string       `json:"datatype"`
	Shape    tensor.Shape `json:"shape"`
	AnyShape bool         `json:"any_shape"`
	Optional bool         `json:"optional"`
}

type instanceReport struct {
	processReport
	BusyNanos uint64 `json:"busy_ns"`
}

type backendReport struct {
	Model string `json:"model"`
	processReport
}

// processReport is what instances and backends have in common.
type processReport struct {
	PID         int32        `json:"pid"`
	Calls       uint64       `json:"calls"`
	FailedCalls uint64       `json:"failed_calls"`
	InFlight    uint64       `json:"in_flight"`
	CopiedBytes uint64       `json:"copied_bytes"`
	MemoryBytes uint64       `json:"memory_bytes"`
	Links       []linkReport `json:"links"`
}

type linkReport struct {
	PeerPID       int32  `json:"peer_pid"`
	Calls         uint64 `json:"calls"`
	InFlight      uint64 `json:"in_flight"`
	LentBytes     uint64 `json:"lent_bytes"`
	BorrowedBytes uint64 `json:"borrowed_bytes"`
}

func newStatusReport(status *controlpb.StatusResponse) statusReport {
	return statusReport{
		DaemonPID: status.GetDaemonPid(),
		Models:    reportEach(status.GetModels(), newModelReport),
		Backends: reportEach(status.GetBackends(), func(b *controlpb.BackendStatus) backendReport {
			return backendReport{b.GetModel(), newProcessReport(b.GetPid(), b.GetCounters())}
		}),
	}
}

func newModelReport(status *controlpb.ModelStatus) modelReport {
	model := status.GetModel()
	return modelReport{
		Name:      model.GetName(),
		Decoupled: model.GetDecoupled(),
		Inputs:    reportEach(model.GetInputs(), newSpecReport),
		Outputs:   reportEach(model.GetOutputs(), newSpecReport),
		Instances: reportEach(status.GetInstances(), func(i *controlpb.InstanceStatus) instanceReport {
			return instanceReport{newProcessReport(i.GetPid(), i.GetCounters()), i.GetCounters().GetBusyNs()}
		}),
	}
}

func newSpecReport(spec *controlpb.TensorSpec) specReport {
	return specReport{
		Name:     spec.GetName(),
		DataType: tensor.DataType(spec.GetDataType()).String(),
		Shape:    append(tensor.Shape{}, spec.GetShape()...),
		AnyShape: spec.GetAnyShape(),
		Optional: spec.GetOptional(),
	}
}

func newProcessReport(pid int32, counters *controlpb.Counters) processReport {
	return processReport{
		PID:         pid,
		Calls:       counters.GetCalls(),
		FailedCalls: counters.GetFailedCalls(),
		InFlight:    counters.GetInFlight(),
		CopiedBytes: counters.GetCopiedBytes(),
		MemoryBytes: counters.GetMemoryBytes(),
		Links: reportEach(counters.GetLinks(), func(l *controlpb.LinkCounters) linkReport {
			return linkReport{l.GetPeerPid(), l.GetCalls(), l.GetInFlight(), l.GetLentBytes(), l.GetBorrowedBytes()}
		}),
	}
}

// reportEach never returns nil, which JSON would show as null.
func reportEach[Message, Report any](messages []Message, report func(Message) Report) []Report {
	reports := make([]Report, len(messages))
	for i, message := range messages {
		reports[i] = report(message)
	}
	return reports
}
