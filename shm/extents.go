package shm

import (
	"cmp"
	"slices"
)

// extent is a range of a segment.
type extent struct{ offset, size int }

// extents is a set of free ranges, sorted, with neighbours merged.
type extents []extent

// take removes size bytes from the first range that has them.
func (e *extents) take(size int) (offset int, ok bool) {
	for i := range *e {
		free := &(*e)[i]
		if free.size < size {
			continue
		}
		offset = free.offset
		if free.size == size {
			*e = slices.Delete(*e, i, i+1)
		} else {
			*free = extent{offset + size, free.size - size}
		}
		return offset, true
	}
	return 0, false
}

// put adds a range that overlaps none in the set.
func (e *extents) put(free extent) {
	set := *e
	from, _ := slices.BinarySearchFunc(set, free, func(a, b extent) int { return cmp.Compare(a.offset, b.offset) })
	to := from
	if to < len(set) && free.offset+free.size == set[to].offset {
		free.size += set[to].size
		to++
	}
	if from > 0 && set[from-1].offset+set[from-1].size == free.offset {
		from--
		free = extent{set[from].offset, set[from].size + free.size}
	}
	*e = slices.Replace(set, from, to, free)
}
