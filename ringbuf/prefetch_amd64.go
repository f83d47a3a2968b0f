package ringbuf

// These start moving a frame's first two cache lines over from the other end's
// core, so that the misses overlap. A prefetch never faults.

//go:noescape
func prefetchWrite(frame *byte)

//go:noescape
func prefetchRead(frame *byte)
