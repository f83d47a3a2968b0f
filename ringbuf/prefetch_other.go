//go:build !amd64

package ringbuf

func prefetchWrite(*byte) {}
func prefetchRead(*byte)  {}
