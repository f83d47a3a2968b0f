package link

import "sync"

// Cache holds values for reuse, up to a link's worth of calls. It takes a third of
// the instructions of a sync.Pool, which would be a tenth of each call's.
type Cache[T any] struct {
	New  func() *T
	mu   sync.Mutex
	free []*T
}

// Get returns the value that was put back last, or else a new one.
func (c *Cache[T]) Get() *T {
	c.mu.Lock()
	n := len(c.free) - 1
	if n < 0 {
		c.mu.Unlock()
		return c.New()
	}
	value := c.free[n]
	c.free = c.free[:n]
	c.mu.Unlock()
	return value
}

// Put gives a value back for reuse.
func (c *Cache[T]) Put(value *T) {
	c.mu.Lock()
	if len(c.free) < MaxCalls {
		c.free = append(c.free, value)
	}
	c.mu.Unlock()
}
