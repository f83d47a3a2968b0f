package counters

import (
	"math/bits"
	"time"

	"github.com/tensorduct/tensorduct/internal/word"
)

// Latencies are counted in units of 64 ns, in eight buckets for each doubling.
const (
	buckets       = 240
	bucketsOffset = 128 // in a row
	unitBits      = 6
)

// AddLatency counts calls that took a time.
func (r Row) AddLatency(took time.Duration, calls int64) {
	units := uint64(max(took, 0)) >> unitBits
	shift := max(bits.Len64(units)-4, 0)
	word.At(r.histogram, 8*min(8*shift+int(units>>shift), buckets-1)).Add(calls)
}

// Latencies returns the counts by bucket, less the empty ones at the end.
func (r Row) Latencies() (counts []uint64) {
	for bucket := range buckets {
		if count := word.At(r.histogram, 8*bucket).Load(); count > 0 {
			counts = append(append(counts, make([]uint64, bucket-len(counts))...), count)
		}
	}
	return counts
}

// Percentile returns the middle of the bucket that holds a fraction's rank, or 0 if all are empty.
func Percentile(counts []uint64, fraction float64) time.Duration {
	var total, below float64
	for _, count := range counts {
		total += float64(count)
	}
	for bucket, count := range counts {
		if below += float64(count); count > 0 && below >= fraction*total {
			shift := max(bucket/8-1, 0)
			return time.Duration(2*(bucket-8*shift)+1) << (shift + unitBits - 1)
		}
	}
	return 0
}
