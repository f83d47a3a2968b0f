package daemon

import "runtime"

// spareHeapBytes is the garbage that the daemon may make between two collections, however little
// it keeps. With Go's own least heap of 4 MiB, small requests would start a collection every few
// hundred calls, and collecting would take a tenth of the daemon's time.
const spareHeapBytes = 16 << 20

// paceCollector has effect until the result is called. The collector has no setting for a least
// heap, so it is given a block to count as live. The block is never touched, and takes no memory.
func paceCollector() (stop func()) {
	ballast := make([]byte, spareHeapBytes)
	return func() { runtime.KeepAlive(ballast) }
}
