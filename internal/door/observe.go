package door

import (
	"cmp"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/door/stats"
	"github.com/tensorduct/tensorduct/internal/fault"
	"github.com/tensorduct/tensorduct/internal/tracing"
)

// This file has what a call leaves in the statistics, the traces and the log.

func (c *Call) beginTrace() {
	if tracer := c.door.Tracer; tracer != nil {
		c.trace = tracer.Sample(c.model.name, c.Header("traceparent"), c.Header("tracestate"))
	}
}

// observe comes just before a request is sent.
func (c *Call) observe(out backend.Request) error {
	if c.trace != nil || c.door.Latencies.Summaries {
		out.WantTiming()
	}
	if c.trace == nil {
		return nil
	}
	c.hop = tracing.Begin(c.trace.Context(), c.model.name, c.model.version, c.ID)
	return out.SetParam(tracing.Param, c.hop.Own)
}

// report follows a call's end.
func (c *Call) report(failure error) {
	outcome := stats.Outcome{
		Code: fault.Code(failure), Abandoned: failure != nil && c.ctx.Err() != nil, Busy: c.busy,
		Arrived: c.arrived, Submitted: c.submitted, FirstAnswered: c.firstAnswered, Answered: c.answered,
	}
	if c.declared != nil {
		outcome.Config = c.declared.Config
	}
	c.model.stats.Record(outcome)
	if c.hop != nil {
		c.hop.End(cmp.Or(c.answered, time.Now()), c.busy, failure)
		c.door.Tracer.Record(c.hop)
	}
	if c.trace != nil {
		c.trace.End(c.arrived, failure)
	}
	if failure != nil {
		c.logFailure(outcome.Code, failure)
	}
}

// logFailure keeps to the verbose level what a client can cause at will, and what overload causes in floods.
func (c *Call) logFailure(code codes.Code, failure error) {
	level := slog.LevelDebug
	if code == codes.Internal || code == codes.Unknown || isLossOfInstance(code, failure) {
		level = slog.LevelError
	}
	if !slog.Default().Enabled(c.ctx, level) {
		return
	}
	slog.Log(c.ctx, level, "request failed", "model", c.model.name, "version", c.model.version,
		"request_id", fmt.Sprintf("%.255s", c.ID), "code", code, "reason", fmt.Sprintf("%.1000s", headline(failure.Error())))
}

// headline returns an error's first line or, of a traceback, the exception's. The model has logged the rest.
func headline(text string) string {
	const tracebackStart = "Traceback (most recent call last):\n"
	if at := strings.LastIndex(text, tracebackStart); at >= 0 {
		text = text[at+len(tracebackStart):]
	}
	for line := range strings.SplitSeq(text, "\n") {
		if !strings.HasPrefix(line, " ") {
			return line
		}
	}
	return text
}

// isLossOfInstance goes by the library's words, since an ensemble passes on only a code and a text.
func isLossOfInstance(code codes.Code, failure error) bool {
	return code == codes.Unavailable && strings.Contains(failure.Error(), "lost the link to model")
}
