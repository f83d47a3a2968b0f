package reuse

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

type store interface {
	Get() *int
	Put(*int)
}

func TestValuesComeBackLatestFirstUpToABound(t *testing.T) {
	for _, c := range []struct {
		store
		kept int
	}{{new(Stack[int]), most}, {new(Cache[int]), most + 1}} {
		first, second := c.Get(), c.Get()
		assert.NotSame(t, first, second)
		c.Put(first)
		c.Put(second)
		assert.Same(t, second, c.Get())
		assert.Same(t, first, c.Get())

		for range 2 * most {
			used := 1
			c.Put(&used)
		}
		kept := 0
		for range 2 * most {
			kept += *c.Get()
		}
		assert.Equal(t, c.kept, kept)
	}
}

func TestACacheGivesAValueToOneGoroutineAtATime(t *testing.T) {
	var cache Cache[int]
	var users sync.WaitGroup
	for user := range 8 {
		users.Go(func() {
			for range 2000 {
				value := cache.Get()
				*value = user
				runtime.Gosched()
				if !assert.Equal(t, user, *value) {
					return
				}
				cache.Put(value)
			}
		})
	}
	users.Wait()
}
