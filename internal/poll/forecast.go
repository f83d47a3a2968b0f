package poll

import (
	"slices"
	"time"
)

// Forecast is the usual length of something that recurs: the median of its last five
// lengths. The zero Forecast has seen none.
type Forecast struct {
	latest [5]time.Duration
	count  int
}

// Add takes one more length.
func (f *Forecast) Add(length time.Duration) {
	f.latest[f.count%len(f.latest)] = length
	f.count++
}

// Usual reports false until a length has been added.
func (f *Forecast) Usual() (length time.Duration, known bool) {
	latest := f.latest
	seen := latest[:min(f.count, len(latest))]
	if len(seen) == 0 {
		return 0, false
	}
	slices.Sort(seen)
	return seen[(len(seen)-1)/2], true
}

// window is when a waiter spins for a signal that it expects, as read by [Now].
type window struct{ opens, closes time.Duration }

func (w window) isSet() bool { return w.closes != 0 }

const (
	// leastMargin covers the time that an alarm takes to wake a thread on an idle core.
	leastMargin = 150 * time.Microsecond
	mostMargin  = time.Millisecond
)

// windowAround leaves more margin for a longer wait, whose length varies more.
func windowAround(start, usual time.Duration) window {
	margin := min(leastMargin+usual/32, mostMargin)
	return window{opens: start + usual - margin, closes: start + usual + margin}
}
