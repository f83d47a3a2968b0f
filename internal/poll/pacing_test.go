package poll

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSpinningBacksOffAndResumes(t *testing.T) {
	var pace pacing
	spins := func(waits int, hit bool) (count int) {
		for range waits {
			if pace.due() {
				pace.record(hit)
				count++
			}
		}
		return count
	}
	assert.Equal(t, 3, spins(3, false), "a stray miss costs no spin")
	assert.Less(t, spins(10000, false), 100)
	spins(maxSpinSkips, true)
	assert.Equal(t, 100, spins(100, true))
}
