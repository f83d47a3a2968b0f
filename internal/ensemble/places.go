package ensemble

import (
	"context"
	"sync"
	"time"

	"github.com/tensorduct/tensorduct/internal/link"
)

// urgePeriod is how long an urged call waits for a place before it urges those who have the places.
const urgePeriod = 100 * time.Millisecond

// places keeps one step to max_inflight_requests, among all the ensemble's calls.
type places struct {
	taken   chan struct{}
	holders sync.Map // of *link.Origin, by *place
}

// place is one call's turn at a step.
type place struct{ of *places }

// take waits for a place, which must be left. It returns nil if ctx ends first.
func (p *places) take(ctx context.Context) *place {
	origin := link.OriginOf(ctx)
	// The holders may be held back for memory that only this call's end would free.
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	defer time.AfterFunc(urgePeriod, func() { p.urgeFor(waiting, origin) }).Stop()
	select {
	case p.taken <- struct{}{}:
		taken := &place{p}
		p.holders.Store(taken, origin)
		return taken
	case <-ctx.Done():
		return nil
	}
}

// urgeFor urges the holders whenever a waiter has been urged, until its wait ends.
func (p *places) urgeFor(waiting context.Context, waiter *link.Origin) {
	for waiting.Err() == nil {
		if waiter.Urged() {
			for _, holder := range p.holders.Range {
				holder.(*link.Origin).Urge()
			}
		}
		time.Sleep(urgePeriod)
	}
}

func (p *place) leave() {
	p.of.holders.Delete(p)
	<-p.of.taken
}
