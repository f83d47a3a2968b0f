package tracing

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// mostTextBytes bounds a text in a span.
const mostTextBytes = 1000

// Tracer samples requests and exports their spans, until [Tracer.Close]. A Tracer is safe for concurrent use.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
	initial  sampling

	mu       sync.Mutex
	sampling sampling
	models   map[string]*modelSampling
}

// New returns a tracer that exports by OTLP over HTTP. It connects only when it has spans.
func New(ctx context.Context, c *Config) (*Tracer, error) {
	var options []otlptracehttp.Option
	if endpoint := c.endpoint(); endpoint != "" {
		options = append(options, otlptracehttp.WithEndpointURL(endpoint))
	}
	exporter, err := otlptracehttp.New(ctx, options...)
	if err != nil {
		return nil, err
	}
	var attributes []attribute.KeyValue
	for key, value := range c.resource {
		attributes = append(attributes, attribute.String(key, value))
	}
	described, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "tensorduct")), resource.WithFromEnv(), resource.WithAttributes(attributes...))
	if err != nil {
		return nil, errors.Join(err, exporter.Shutdown(ctx))
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("cannot export traces", "error", err) }))
	provider := sdk.NewTracerProvider(
		sdk.WithBatcher(exporter, c.batching...), sdk.WithResource(described), sdk.WithSampler(sdk.AlwaysSample()), sdk.WithIDGenerator(givenIDs{}))
	return &Tracer{
		provider: provider, tracer: provider.Tracer("tensorduct"),
		initial: c.sampling, sampling: c.sampling, models: map[string]*modelSampling{},
	}, nil
}

// Close gives the spans that are left a moment to be exported.
func (t *Tracer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}

// Request is a client's request that is traced, until [Request.End].
type Request struct {
	tracer      *Tracer
	parent, own trace.SpanContext // parent is not valid if the client sent none
}

// Sample returns nil unless a request is to be traced. The headers may be empty.
func (t *Tracer) Sample(model, traceparent, tracestate string) *Request {
	var parent trace.SpanContext
	if traceparent != "" {
		parent = parseHeaders(traceparent, tracestate)
	}
	if !t.takes(model, parent.IsValid()) {
		return nil
	}
	own := parent.WithSpanID(newSpanID()).WithTraceFlags(trace.FlagsSampled)
	if !parent.IsValid() {
		own = own.WithTraceID(newTraceID())
	}
	return &Request{tracer: t, parent: parent, own: own}
}

// Context returns the request's context, for [Begin].
func (r *Request) Context() string { return format(r.own) }

// End exports the door's span.
func (r *Request) End(arrived time.Time, failure error) {
	s := span{name: "InferRequest", parent: r.parent, own: r.own, start: arrived, end: time.Now()}
	if failure != nil {
		s.failure = failure.Error()
	}
	r.tracer.export(s)
}

// Record exports a hop: a span for the call, and within that span, one for the wait and one for the model's work.
func (t *Tracer) Record(h *Hop) {
	parent, own := parse(h.Parent), parse(h.Own)
	if !parent.IsValid() || !own.IsValid() {
		return
	}
	start, end := time.Unix(0, h.StartNs), time.Unix(0, max(h.StartNs, h.EndNs))
	attributes := []attribute.KeyValue{attribute.String("triton.model_name", brief(h.Model))}
	for key, value := range map[string]string{"triton.model_version": h.Version, "triton.request_id": h.RequestID} {
		if value != "" {
			attributes = append(attributes, attribute.String(key, brief(value)))
		}
	}
	t.export(span{name: brief(h.Model), parent: parent, own: own, start: start, end: end, attributes: attributes, failure: h.Error})
	if h.BusyNs > 0 {
		began := end.Add(-min(time.Duration(h.BusyNs), end.Sub(start)))
		t.export(span{name: "queue", parent: own, own: own.WithSpanID(newSpanID()), start: start, end: began})
		t.export(span{name: "compute", parent: own, own: own.WithSpanID(newSpanID()), start: began, end: end})
	}
}

type span struct {
	name        string
	parent, own trace.SpanContext
	start, end  time.Time
	attributes  []attribute.KeyValue
	failure     string
}

func (t *Tracer) export(s span) {
	ctx := context.WithValue(trace.ContextWithSpanContext(context.Background(), s.parent), givenIDs{}, s.own)
	_, made := t.tracer.Start(ctx, s.name, trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(s.start), trace.WithAttributes(s.attributes...))
	if s.failure != "" {
		made.SetStatus(codes.Error, brief(s.failure))
	}
	made.End(trace.WithTimestamp(s.end))
}

// brief makes a text fit for a span. One text that is not UTF-8 would cost its whole batch.
func brief(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), mostTextBytes)], "\uFFFD")
}

// givenIDs has the SDK use the ids that a span was given when its call began. It is also their key in a context.
type givenIDs struct{}

func (givenIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	own := ctx.Value(givenIDs{}).(trace.SpanContext)
	return own.TraceID(), own.SpanID()
}

func (g givenIDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, id := g.NewIDs(ctx)
	return id
}
