// Package reuse keeps the values behind calls, responses and buffers, so that a call allocates nothing.
package reuse

import (
	"sync"
	"sync/atomic"
)

// most is a link's worth of calls.
const most = 1024

// Cache holds values for reuse, and is safe for concurrent use. A caller that takes and
// returns one value at a time pays one atomic instruction for each, a third of a sync.Pool's cost.
type Cache[T any] struct {
	latest atomic.Pointer[T]
	others Stack[T]
	mu     sync.Mutex // guards others
}

// Get returns a value that was put back, or else a zero value.
func (c *Cache[T]) Get() *T {
	if value := c.latest.Swap(nil); value != nil {
		return value
	}
	return c.getOther()
}

func (c *Cache[T]) getOther() *T {
	c.mu.Lock()
	value := c.others.Get()
	c.mu.Unlock()
	return value
}

// Put gives a value back for reuse.
func (c *Cache[T]) Put(value *T) {
	if older := c.latest.Swap(value); older != nil {
		c.putOther(older)
	}
}

func (c *Cache[T]) putOther(value *T) {
	c.mu.Lock()
	c.others.Put(value)
	c.mu.Unlock()
}

// Stack is a [Cache] for an owner that has a lock of its own.
type Stack[T any] struct{ free []*T }

// Get returns the value that was put back last, or else a zero value.
func (s *Stack[T]) Get() *T {
	last := len(s.free) - 1
	if last < 0 {
		return new(T)
	}
	value := s.free[last]
	s.free = s.free[:last]
	return value
}

// Put gives a value back for reuse.
func (s *Stack[T]) Put(value *T) {
	if len(s.free) < most {
		s.free = append(s.free, value)
	}
}
