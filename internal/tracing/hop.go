// Package tracing sends OpenTelemetry spans for the requests that are sampled.
//
// Only the daemon has an exporter. A traced call carries its span's context to its model in the
// request parameter [Param]. Whoever makes a traced call, be that a door, an ensemble or a Python
// model, describes the call as a [Hop] once the call has ended, and the daemon makes the spans.
package tracing

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// Param is the request parameter that has the context of a traced call: a W3C traceparent and,
// after a space, any tracestate. Clients cannot set a name that begins as this one does.
const Param = "triton_trace"

// Hop is one traced call of a model. tensorduct/_triton/traces.py makes hops too.
type Hop struct {
	Parent, Own    string // contexts, as in [Param]
	Model, Version string
	RequestID      string
	StartNs, EndNs int64 // since 1970
	BusyNs         int64 // of the model, up to the end; 0 if that is unknown
	Error          string
}

// Begin starts a hop within a context.
func Begin(parent, model, version, requestID string) *Hop {
	own := format(parse(parent).WithSpanID(newSpanID()))
	return &Hop{Parent: parent, Own: own, Model: model, Version: version, RequestID: requestID, StartNs: time.Now().UnixNano()}
}

// End notes how the call went.
func (h *Hop) End(at time.Time, busy time.Duration, failure error) {
	h.EndNs, h.BusyNs = at.UnixNano(), int64(busy)
	if failure != nil {
		h.Error = failure.Error()
	}
}

func newSpanID() (id trace.SpanID) {
	_, _ = rand.Read(id[:]) // Read never fails
	return id
}

func newTraceID() (id trace.TraceID) {
	_, _ = rand.Read(id[:])
	return id
}

func parse(text string) trace.SpanContext {
	parent, state, _ := strings.Cut(text, " ")
	return parseHeaders(parent, state)
}

// parseHeaders returns a context that is not valid if the traceparent is malformed.
func parseHeaders(traceparent, tracestate string) trace.SpanContext {
	headers := propagation.MapCarrier{"traceparent": traceparent, "tracestate": tracestate}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), headers))
}

func format(c trace.SpanContext) string {
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), c), headers)
	return strings.TrimSpace(headers["traceparent"] + " " + headers["tracestate"])
}
