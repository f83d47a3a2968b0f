package link

import (
	"sync"
	"time"
)

// chore is work that runs once, a while after it is first asked for, under the lock that guards it.
type chore struct {
	timer *time.Timer
	delay time.Duration
	due   bool
}

func (c *chore) prepare(lock *sync.Mutex, delay time.Duration, work func()) {
	c.delay = delay
	c.timer = time.AfterFunc(time.Hour, func() {
		lock.Lock()
		defer lock.Unlock()
		c.due = false
		work()
	})
	c.timer.Stop()
}

func (c *chore) request() {
	if !c.due {
		c.due = true
		c.timer.Reset(c.delay)
	}
}
