package regions

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

const (
	// leastSharedBytes take about as long to copy as a second thread takes to join in.
	leastSharedBytes = 2 << 20
	// mostHelpers and their caller are enough to fill a memory channel.
	mostHelpers = 4
	// A copy is shared out in steps. Their sizes are multiples of any element's.
	leastStepBytes = 128 << 10
	mostStepBytes  = 2 << 20
)

// transfer copies elements between this host's order and the given order. Either side may be in
// a region that has been truncated. Idle cores take part in a large copy, which is most of its call's time.
func transfer(dst, src []byte, dataType tensor.DataType, order tensor.ByteOrder) error {
	swappedWidth := 1
	if order != tensor.NativeOrder {
		swappedWidth = dataType.Size()
	}
	if len(src) < leastSharedBytes {
		return copyGuarded(dst, src, swappedWidth)
	}
	c := &sharedCopy{dst: dst, src: src, swappedWidth: swappedWidth}
	c.stepBytes = min(max(len(src)/32/leastStepBytes, 1)*leastStepBytes, mostStepBytes)
	c.steps.Add((len(src) + c.stepBytes - 1) / c.stepBytes)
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
	stepBytes    int
	takenBytes   atomic.Int64
	steps        sync.WaitGroup
	failure      atomic.Pointer[error]
}

// work touches no memory once every step is taken, so it may begin after the copy has ended.
func (c *sharedCopy) work() {
	for {
		start := int(c.takenBytes.Add(int64(c.stepBytes))) - c.stepBytes
		if start >= len(c.src) {
			return
		}
		end := min(start+c.stepBytes, len(c.src))
		if err := copyGuarded(c.dst[start:end], c.src[start:end], c.swappedWidth); err != nil {
			c.failure.Store(new(err))
		}
		c.steps.Done()
	}
}

func copyGuarded(dst, src []byte, swappedWidth int) error {
	return shm.Guard(func() error {
		if swappedWidth > 1 {
			tensor.Swap(dst, src, swappedWidth)
		} else {
			copy(dst, src)
		}
		return nil
	})
}
