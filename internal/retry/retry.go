// Package retry paces a loop that keeps a connection up.
package retry

import (
	"context"
	"time"
)

const (
	firstDelay = 5 * time.Millisecond
	maxDelay   = 500 * time.Millisecond
)

// Pace spaces out attempts that fail quickly.
type Pace struct {
	delay time.Duration
	last  time.Time // when the last attempt began
}

// Start returns a pace whose first attempt is due at once.
func Start() *Pace { return new(Pace) }

// Wait returns true when the next attempt is due, or false once ctx has ended.
// The delay doubles each time, and is forgotten after an attempt that lasted.
func (p *Pace) Wait(ctx context.Context) bool {
	if time.Since(p.last) > maxDelay {
		p.delay = 0
	}
	select {
	case <-time.After(p.delay):
	case <-ctx.Done():
	}
	p.delay, p.last = min(max(2*p.delay, firstDelay), maxDelay), time.Now()
	return ctx.Err() == nil
}
