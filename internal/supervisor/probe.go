package supervisor

import (
	"encoding/json"
	"io"
	"sync"
	"time"
)

const (
	probeLimit  = 5 * time.Second // after which is_ready counts as false, as on Triton
	probePeriod = 500 * time.Millisecond
)

// probe calls the is_ready of one Python process, one call at a time.
// tensorduct/_triton/readiness.py is the other end.
type probe struct {
	questions io.Writer
	answers   *json.Decoder
	changed   func() // is called, with no lock held, when ready has a new result

	mu      sync.Mutex
	running *probeCall // nil between calls
	latest  *probeCall // that has a result; nil before the first
}

// probeCall is one call of is_ready.
type probeCall struct {
	settled chan struct{} // closed once is_ready has returned, or is overdue
	ready   bool
}

func (c *probeCall) wait() bool {
	<-c.settled
	return c.ready
}

// poll keeps the latest result fresh, for callers that cannot wait for a call.
func (p *probe) poll(exited <-chan struct{}) {
	for {
		p.call().wait()
		select {
		case <-time.After(probePeriod):
		case <-exited:
			return
		}
	}
}

// call returns the call that is under way, or else begins a call.
func (p *probe) call() *probeCall {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running == nil {
		p.running = &probeCall{settled: make(chan struct{})}
		go p.run(p.running)
	}
	return p.running
}

// recent returns the latest call that has a result, or else the first call.
func (p *probe) recent() *probeCall {
	p.mu.Lock()
	latest := p.latest
	p.mu.Unlock()
	if latest == nil {
		return p.call()
	}
	return latest
}

// ready returns the latest result without waiting.
func (p *probe) ready() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest != nil && p.latest.ready
}

func (p *probe) run(call *probeCall) {
	returned := make(chan bool, 1)
	go func() {
		ready := false // if the process has gone
		if _, err := io.WriteString(p.questions, "\n"); err == nil {
			_ = p.answers.Decode(&ready)
		}
		returned <- ready
	}()
	select {
	case call.ready = <-returned:
		p.record(call)
		p.finish()
		close(call.settled)
	case <-time.After(probeLimit):
		p.record(call)
		close(call.settled)
		<-returned
		p.finish()
	}
}

func (p *probe) record(call *probeCall) {
	before := p.ready()
	p.mu.Lock()
	p.latest = call
	p.mu.Unlock()
	if call.ready != before {
		p.changed()
	}
}

func (p *probe) finish() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running = nil
}
