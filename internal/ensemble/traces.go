package ensemble

import (
	"encoding/json"
	"time"

	"github.com/tensorduct/tensorduct/backend"
	"github.com/tensorduct/tensorduct/internal/tracing"
)

// traceStep makes a step's request a part of the call's trace. It returns nil if the call is not traced.
func (r *run) traceStep(request backend.Request, s *step) (*tracing.Hop, error) {
	if r.trace == "" {
		return nil, nil
	}
	hop := tracing.Begin(r.trace, s.name, "", r.id)
	request.WantTiming()
	return hop, request.SetParam(tracing.Param, hop.Own)
}

// report gives a step's hop to the daemon, unless the hop is nil.
func (s *server) report(hop *tracing.Hop, busy time.Duration, failure error) {
	if hop == nil {
		return
	}
	hop.End(time.Now(), busy, failure)
	_ = json.NewEncoder(s.daemon).Encode(map[string]any{"service": "hop", "request": hop}) // in one write, which fails only once the daemon has gone
}
