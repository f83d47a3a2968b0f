package counters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAPercentileIsWithinASixteenth(t *testing.T) {
	own, _ := newTables(t)
	for took := time.Microsecond; took < 4*time.Minute; took += took / 7 {
		row := openRow(t, own)
		row.AddLatency(took, 98)
		row.AddLatency(time.Hour, 2)
		assert.InEpsilon(t, took, Percentile(row.Latencies(), 0.5), 1.0/16)
		assert.Greater(t, Percentile(row.Latencies(), 0.99), 4*time.Minute)
		own.CloseRow(row)
	}
	assert.Zero(t, Percentile(openRow(t, own).Latencies(), 0.5))
}
