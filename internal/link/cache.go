package link

import (
	"sync"
	"sync/atomic"
)

// Cache is a sync.Pool with one value held in front of it. A steady stream of calls
// needs no more, and the pool alone would take a tenth of each call's time.
type Cache[T any] struct {
	New   func() *T
	front atomic.Pointer[T]
	pool  sync.Pool
}

// Get returns a value that was put back, or else a new one.
func (c *Cache[T]) Get() *T {
	if value := c.front.Swap(nil); value != nil {
		return value
	}
	if value, ok := c.pool.Get().(*T); ok {
		return value
	}
	return c.New()
}

// Put gives a value back for reuse.
func (c *Cache[T]) Put(value *T) {
	if older := c.front.Swap(value); older != nil {
		c.pool.Put(older)
	}
}
