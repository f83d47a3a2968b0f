//go:build !amd64

package ringbuf

func prefetchWrite(*byte, uint64) {}
func prefetchRead(*byte, uint64)  {}
