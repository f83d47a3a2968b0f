package regions

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

const (
	// leastSharedBytes outgrow the processor's caches. A smaller copy gains less from a second core
	// than waking that core costs.
	leastSharedBytes = 16 << 20
	// mostHelpers and their caller are enough to fill a memory channel.
	mostHelpers = 4
	// A copy goes in steps, whose sizes are multiples of any element's. Go's copy goes round the
	// caches from 2 MiB, which pays only if the whole is too large for them.
	cachedStepBytes = 128 << 10
	sharedStepBytes = 2 << 20
)

// transfer copies elements between this host's order and the given order. Either side may be in
// a region that has been truncated. Idle cores take part in a large copy, which is most of its call's time.
func transfer(dst, src []byte, dataType tensor.DataType, order tensor.ByteOrder) error {
	swappedWidth := 1
	if order != tensor.NativeOrder {
		swappedWidth = dataType.Size()
	}
	if len(src) < leastSharedBytes {
		return copyGuarded(dst, src, swappedWidth, cachedStepBytes)
	}
	c := &sharedCopy{dst: dst, src: src, swappedWidth: swappedWidth}
	c.steps.Add((len(src) + sharedStepBytes - 1) / sharedStepBytes)
	// Go keeps the newest goroutine for this thread, so there is one helper more than there are other cores.
	for range min(runtime.GOMAXPROCS(0), mostHelpers) {
		go c.work()
	}
	c.work()
	c.steps.Wait()
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// sharedCopy is a copy whose steps go to whoever is free, so that nobody waits for a helper to start.
type sharedCopy struct {
	dst, src     []byte
	swappedWidth int
	takenBytes   atomic.Int64
	steps        sync.WaitGroup
	failure      atomic.Pointer[error]
}

// work touches no memory once every step is taken, so it may begin after the copy has ended.
func (c *sharedCopy) work() {
	for {
		start := int(c.takenBytes.Add(sharedStepBytes)) - sharedStepBytes
		if start >= len(c.src) {
			return
		}
		end := min(start+sharedStepBytes, len(c.src))
		if err := copyGuarded(c.dst[start:end], c.src[start:end], c.swappedWidth, sharedStepBytes); err != nil {
			c.failure.Store(new(err))
		}
		c.steps.Done()
	}
}

func copyGuarded(dst, src []byte, swappedWidth, stepBytes int) error {
	return shm.Guard(func() error {
		for start := 0; start < len(src); start += stepBytes {
			end := min(start+stepBytes, len(src))
			if swappedWidth > 1 {
				tensor.Swap(dst[start:end], src[start:end], swappedWidth)
			} else {
				copy(dst[start:end], src[start:end])
			}
		}
		return nil
	})
}
