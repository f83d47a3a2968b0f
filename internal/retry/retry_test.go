package retry

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// The clock in a synctest bubble is exact.
func TestDelayDoublesUntilAnAttemptLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace := Start()
		delaysMillis := func(attempts int) (delays []int64) {
			for range attempts {
				start := time.Now()
				assert.True(t, pace.Wait(t.Context()))
				delays = append(delays, time.Since(start).Milliseconds())
			}
			return delays
		}
		assert.Equal(t, []int64{0, 5, 10, 20, 40, 80, 160, 320, 500, 500}, delaysMillis(10))
		time.Sleep(time.Second)
		assert.Equal(t, []int64{0, 5}, delaysMillis(2))
	})
}

func TestEndedContextStopsTheLoop(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.False(t, Start().Wait(ctx))
}
