// Package metrics shows a door's statistics and the processes' counters to Prometheus, under
// Triton's names where Triton has the same figure.
package metrics

import (
	"context"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/procfs"

	"github.com/tensorduct/tensorduct/internal/door"
	"github.com/tensorduct/tensorduct/internal/door/stats"
	"github.com/tensorduct/tensorduct/internal/supervisor/roster"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

// Handler serves GET /metrics. custom has the metrics that models define for themselves.
func Handler(d *door.Door, custom prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{d}, custom, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// One model's clashing names must not hide the rest.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	return mux
}

// collector reads the figures at each scrape, so calls pay nothing for the metrics.
type collector struct{ door *door.Door }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	entries, status, _ := c.door.Index(context.Background()) // without a status, the rest still stands
	for _, entry := range entries {
		if entry.Loaded {
			c.collectModel(out, entry)
		}
	}
	processes := map[[3]string][]*controlpb.Counters{}
	add := func(model, role string, pid int32, counters *controlpb.Counters) {
		key := [3]string{model, role, strconv.Itoa(int(pid))}
		processes[key] = append(processes[key], counters)
	}
	for _, model := range status.GetModels() {
		for _, instance := range model.GetInstances() {
			add(roster.ModelOf(model.GetModel().GetName()), "stub", instance.GetPid(), instance.GetCounters())
		}
	}
	for _, handle := range status.GetBackends() {
		add(roster.ModelOf(handle.GetModel()), "backend", handle.GetPid(), handle.GetCounters())
	}
	for key, all := range processes {
		collectProcess(series{out, prometheus.Labels{"model": key[0], "role": key[1], "pid": key[2]}}, all)
		if key[1] == "stub" {
			collectUsage(series{out, prometheus.Labels{"model": key[0], "pid": key[2]}})
		}
	}
}

// series sends metrics that have the same labels.
type series struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s series) send(kind prometheus.ValueType, name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), kind, value)
}

func (s series) counter(name, help string, value uint64) {
	s.send(prometheus.CounterValue, name, help, float64(value))
}

func (s series) gauge(name, help string, value uint64) {
	s.send(prometheus.GaugeValue, name, help, float64(value))
}

func (c collector) collectModel(out chan<- prometheus.Metric, entry roster.Entry) {
	figures := c.door.Stats.Of(entry.Name, entry.Version)
	report, failures := figures.Read()
	s, times := series{out, prometheus.Labels{"model": entry.Name, "version": entry.Version}}, report.GetInferenceStats()
	s.counter("nv_inference_request_success", "Requests that succeeded", times.GetSuccess().GetCount())
	s.counter("nv_inference_count", "Batch rows in those requests", report.GetInferenceCount())
	s.counter("nv_inference_exec_count", "Executions that served them", report.GetExecutionCount())
	if !c.door.Latencies.NoCounters {
		s.counter("nv_inference_request_duration_us", "Their time from arrival to reply", times.GetSuccess().GetNs()/1000)
		s.counter("nv_inference_queue_duration_us", "Their time in rings and queues", times.GetQueue().GetNs()/1000)
		s.counter("nv_inference_compute_input_duration_us", "Their time being read and checked", times.GetComputeInput().GetNs()/1000)
		s.counter("nv_inference_compute_infer_duration_us", "Their time in the model", times.GetComputeInfer().GetNs()/1000)
		s.counter("nv_inference_compute_output_duration_us", "Their time being encoded", times.GetComputeOutput().GetNs()/1000)
	}
	for _, metric := range figures.Distributions() {
		out <- metric
	}
	s.gauge("nv_inference_pending_request_count", "Requests that wait for the model", figures.Waiting())
	s.counter("tensorduct_restarts_total", "Stubs that were started in place of one that died", uint64(entry.Restarts))
	for reason, count := range failures {
		s.labels["reason"] = stats.Reason(reason).String()
		s.counter("nv_inference_request_failure", "Requests that failed", count)
	}
}

// collectProcess sums one process's handles on a model.
func collectProcess(s series, all []*controlpb.Counters) {
	var sum controlpb.Counters
	var links, lent, borrowed uint64
	for _, c := range all {
		sum.Calls, sum.FailedCalls, sum.InFlight = sum.Calls+c.GetCalls(), sum.FailedCalls+c.GetFailedCalls(), sum.InFlight+c.GetInFlight()
		sum.CopiedBytes, sum.MemoryBytes, sum.RingFull = sum.CopiedBytes+c.GetCopiedBytes(), sum.MemoryBytes+c.GetMemoryBytes(), sum.RingFull+c.GetRingFull()
		for _, link := range c.GetLinks() {
			links, lent, borrowed = links+1, lent+link.GetLentBytes(), borrowed+link.GetBorrowedBytes()
		}
	}
	s.counter("tensorduct_calls_total", "Calls that have ended, direct ones too", sum.Calls)
	s.counter("tensorduct_failed_calls_total", "Calls that have failed", sum.FailedCalls)
	s.gauge("tensorduct_calls_in_flight", "Calls in rings, queued or running", sum.InFlight)
	s.gauge("tensorduct_links", "Open links, each with a ring each way", links)
	s.counter("tensorduct_ring_full_total", "Records that found their ring full, and waited", sum.RingFull)
	s.counter("tensorduct_copied_bytes_total", "Payload bytes copied into shared memory", sum.CopiedBytes)
	s.gauge("tensorduct_memory_bytes", "Shared memory in heaps, in use or warm", sum.MemoryBytes)
	s.gauge("tensorduct_lent_bytes", "Bytes of tensors that peers have not released", lent)
	s.gauge("tensorduct_borrowed_bytes", "Bytes of peers' tensors that are not released", borrowed)
}

// collectUsage leaves out an instance that has just ended, or whose process the daemon cannot see.
func collectUsage(s series) {
	pid, _ := strconv.Atoi(s.labels["pid"])
	process, err := procfs.NewProc(pid)
	if err != nil {
		return
	}
	if stat, err := process.Stat(); err == nil {
		s.send(prometheus.CounterValue, "tensorduct_instance_cpu_seconds_total", "Processor time of an instance's process", stat.CPUTime())
	}
	if status, err := process.NewStatus(); err == nil {
		s.gauge("tensorduct_instance_resident_bytes", "Resident memory of an instance's process, shared memory and files included", status.VmRSS)
		s.gauge("tensorduct_instance_private_bytes", "The part of that which is neither shared memory nor files", status.RssAnon)
	}
}
