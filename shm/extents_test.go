package shm

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExtentsMergeWithNeighbours(t *testing.T) {
	var set extents
	for _, free := range []extent{{50, 10}, {10, 10}, {90, 10}, {20, 5}, {45, 5}} {
		set.put(free)
	}
	assert.Equal(t, extents{{10, 15}, {45, 15}, {90, 10}}, set)
	set.put(extent{60, 30})
	assert.Equal(t, extents{{10, 15}, {45, 55}}, set)
}

func TestExtentsTakeTheFirstFit(t *testing.T) {
	set := extents{{10, 15}, {45, 55}}
	for _, want := range []extent{{45, 20}, {10, 15}, {65, 1}} {
		offset, ok := set.take(want.size)
		assert.True(t, ok)
		assert.Equal(t, want.offset, offset)
	}
	_, ok := set.take(35)
	assert.False(t, ok)
	assert.Equal(t, extents{{66, 34}}, set)
}
