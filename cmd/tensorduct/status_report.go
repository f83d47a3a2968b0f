package main

import (
	"fmt"
	"slices"

	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	controlpb "github.com/tensorduct/tensorduct/proto"
	"github.com/tensorduct/tensorduct/tensor"
)

// statusReport is what "status --json" prints. Scripts rely on its keys, so it is
// declared apart from the control channel's messages. No slice in it is nil.
type statusReport struct {
	DaemonPID int32           `json:"daemon_pid"`
	Models    []modelReport   `json:"models"`
	Backends  []backendReport `json:"backends"`
	Topics    []topicReport   `json:"topics"`
}

type modelReport struct {
	Name      string           `json:"name"`
	Decoupled bool             `json:"decoupled"`
	Inputs    []specReport     `json:"inputs"`
	Outputs   []specReport     `json:"outputs"`
	Instances []instanceReport `json:"instances"`
	linkFigures
	Queued      uint64 `json:"queued"`
	CopiedBytes uint64 `json:"copied_bytes"`
	MemoryBytes uint64 `json:"memory_bytes"`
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
	Queued    uint64 `json:"queued"`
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
	ID            string `json:"id"`
	PeerPID       int32  `json:"peer_pid"`
	Calls         uint64 `json:"calls"`
	InFlight      uint64 `json:"in_flight"`
	LentBytes     uint64 `json:"lent_bytes"`
	BorrowedBytes uint64 `json:"borrowed_bytes"`
	linkFigures
}

// newStatusReport has rates only if before is not the zero sample.
func newStatusReport(before, now sample) statusReport {
	figures := measure(before, now)
	r := statusReport{DaemonPID: now.GetDaemonPid(), Topics: newTopicReports(before, now)}
	r.Backends = reportEach(now.GetBackends(), func(b *controlpb.BackendStatus) backendReport {
		name := b.GetModel()
		if roster.IsAddress(name) {
			name = roster.ModelOf(name)
		}
		return backendReport{name, newProcessReport(b.GetPid(), b.GetCounters(), figures)}
	})
	r.Models = reportEach(now.GetModels(), func(m *controlpb.ModelStatus) modelReport {
		report := newModelReport(m, figures)
		for _, name := range append([]string{report.Name}, m.GetAliases()...) {
			report.Queued = max(report.Queued, now.GetStatistics()[name].GetPending()) // with the calls that handles hold
		}
		for i, b := range now.GetBackends() {
			if b.GetModel() == report.Name || slices.Contains(m.GetAliases(), b.GetModel()) {
				report.addProcess(r.Backends[i].processReport)
			}
		}
		return report
	})
	return r
}

func newModelReport(status *controlpb.ModelStatus, figures map[uint64]linkFigures) modelReport {
	model := status.GetModel()
	r := modelReport{
		Name:      model.GetName(),
		Decoupled: model.GetDecoupled(),
		Inputs:    reportEach(model.GetInputs(), newSpecReport),
		Outputs:   reportEach(model.GetOutputs(), newSpecReport),
		Instances: reportEach(status.GetInstances(), func(i *controlpb.InstanceStatus) instanceReport {
			c := i.GetCounters()
			report := instanceReport{processReport: newProcessReport(i.GetPid(), c, figures), BusyNanos: c.GetBusyNs()}
			var sent uint64 // a busy stub has not read them all
			for _, link := range report.Links {
				sent += link.InFlight
			}
			report.Queued = gain(c.GetRunning(), max(sent, c.GetInFlight()))
			return report
		}),
	}
	for _, instance := range r.Instances {
		r.Queued += instance.Queued
		r.addProcess(instance.processReport)
		for _, link := range instance.Links {
			r.add(link.linkFigures)
		}
	}
	return r
}

func (r *modelReport) addProcess(p processReport) {
	r.CopiedBytes, r.MemoryBytes = r.CopiedBytes+p.CopiedBytes, r.MemoryBytes+p.MemoryBytes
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

func newProcessReport(pid int32, counters *controlpb.Counters, figures map[uint64]linkFigures) processReport {
	return processReport{
		PID:         pid,
		Calls:       counters.GetCalls(),
		FailedCalls: counters.GetFailedCalls(),
		InFlight:    counters.GetInFlight(),
		CopiedBytes: counters.GetCopiedBytes(),
		MemoryBytes: counters.GetMemoryBytes(),
		Links: reportEach(counters.GetLinks(), func(l *controlpb.LinkCounters) linkReport {
			f := figures[l.GetLinkId()]
			return linkReport{fmt.Sprintf("%016x", l.GetLinkId()), l.GetPeerPid(), l.GetCalls(), f.inFlight, l.GetLentBytes(), l.GetBorrowedBytes(), f}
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
