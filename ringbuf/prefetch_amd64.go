package ringbuf

// These start moving the cache lines of some frames over from the other end's
// core, so that the misses overlap. A prefetch never faults.

//go:noescape
func prefetchWrite(frame *byte, sizeBytes uint64)

//go:noescape
func prefetchRead(frame *byte, sizeBytes uint64)
