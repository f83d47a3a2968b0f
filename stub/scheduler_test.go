package stub

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const quickTime, slowTime = slowHandler / 2, 2 * slowHandler

// runOne takes a call through a free worker.
func (s *scheduler) runOne(took time.Duration, queued bool) (needed bool) {
	turn, _ := s.began(queued)
	return s.ended(turn, took, queued)
}

// withOneWorker returns a scheduler whose worker is free.
func withOneWorker(t *testing.T, limit int) *scheduler {
	s := &scheduler{limit: limit}
	require.Equal(t, startWorker, s.arrived())
	return s
}

func TestTheSentryTakesACallBeforeAnyWorkerStarts(t *testing.T) {
	s := withOneWorker(t, 8)
	s.runOne(slowTime, false)
	s.runOne(slowTime, false)
	s.sentry = waiting
	assert.Equal(t, wakeSentry, s.arrived())
	assert.Equal(t, 1, s.workers)
}

func TestQuickHandlersShareOneWorkerWhichStillReadsTheRings(t *testing.T) {
	s, actions := withOneWorker(t, 8), map[action]int{}
	for range 4 * pollEvery {
		turn, next := s.began(true)
		actions[next]++
		assert.Equal(t, awaitTick, s.arrived())
		assert.True(t, s.ended(turn, quickTime, true))
	}
	assert.Equal(t, map[action]int{readRings: 4, awaitTick: 4*pollEvery - 4}, actions)
	assert.Equal(t, nothing, s.ticked(true, false), "the queue has moved")
	assert.Equal(t, 1, s.workers)
}

func TestThePaceFollowsTheLatestHandlers(t *testing.T) {
	s := withOneWorker(t, 8)
	for i, step := range []struct {
		took   time.Duration
		queued bool
		want   pace
	}{
		{slowTime, true, doubtful},
		{quickTime, false, quick},
		{slowTime, false, doubtful},
		{slowTime, false, slow},
		{slowTime, true, overlapping},
		{slowTime, false, slow},
		{quickTime, false, quick},
	} {
		turn, _ := s.began(false)
		s.ended(turn, step.took, step.queued)
		assert.Equal(t, step.want, s.pace, "step %d", i)
		assert.Equal(t, step.want == overlapping, s.watchesRings(), "step %d", i)
	}
}

func TestSlowHandlersGetAWorkerEachUpToTheLimit(t *testing.T) {
	s := withOneWorker(t, 3)
	s.runOne(slowTime, false)
	s.runOne(slowTime, false)
	for _, want := range []action{startWorker, startWorker, nothing} {
		_, next := s.began(true)
		assert.Equal(t, want, next)
	}
	assert.Equal(t, nothing, s.arrived())
	assert.Equal(t, nothing, s.ticked(true, true))
	assert.Equal(t, 3, s.running())
}

func TestALoneWorkerNeverWatchesTheRings(t *testing.T) {
	s := withOneWorker(t, 1)
	for range 3 {
		s.runOne(slowTime, true)
	}
	assert.False(t, s.watchesRings())
}

func TestATickHelpsCallsBehindAHandlerThatRunsLong(t *testing.T) {
	s := withOneWorker(t, 8)
	s.began(true)
	assert.Equal(t, nothing, s.ticked(true, false), "the handler may have just begun")
	assert.Equal(t, startWorker, s.ticked(true, false))

	s = withOneWorker(t, 8)
	s.began(true)
	assert.Equal(t, startWorker, s.ticked(true, true), "no other tick would follow")

	s = withOneWorker(t, 8)
	s.began(false)
	assert.Equal(t, nothing, s.ticked(false, true))
	assert.Equal(t, startWorker, s.arrived(), "the handler has run through a tick")
}

func TestWorkersThinOutWhenHandlersTurnQuick(t *testing.T) {
	s := withOneWorker(t, 8)
	s.pace = slow
	earlier, _ := s.began(true)
	latest, _ := s.began(false)
	assert.False(t, s.ended(earlier, quickTime, true))
	s.left()
	assert.True(t, s.ended(latest, quickTime, true))
	assert.Equal(t, 1, s.workers)
}

// crew does what a scheduler says, as worker.go does, but one step at a time.
type crew struct {
	scheduler
	queued  int
	awake   int      // free workers that will look at the queue
	woken   bool     // the sentry is signalled
	turns   []uint64 // of the running handlers
	tickDue bool
}

func (c *crew) perform(a action) {
	switch a {
	case wakeSentry:
		c.woken = true
	case startWorker:
		c.awake++
	case awaitTick, readRings:
		c.tickDue = true
	}
}

func (c *crew) look() {
	c.awake--
	switch {
	case c.queued > 0:
		c.queued--
		turn, next := c.began(c.queued > 0)
		c.turns = append(c.turns, turn)
		c.perform(next)
	case c.sentry == absent:
		c.sentry = waiting
	default:
		c.left()
	}
}

func (c *crew) finish(handler int, took time.Duration) {
	turn := c.turns[handler]
	c.turns = append(c.turns[:handler], c.turns[handler+1:]...)
	if c.ended(turn, took, c.queued > 0) {
		c.awake++
		return
	}
	c.tickDue = true
	c.left()
}

func (c *crew) step(random *rand.Rand) {
	switch choice := random.IntN(12); {
	case choice < 2:
		c.queued++
		c.perform(c.arrived())
	case choice < 5 && c.awake > 0:
		c.look()
	case choice < 7 && c.woken:
		c.woken, c.sentry = false, absent
		c.awake++
	case choice < 8 && c.tickDue:
		c.tickDue = random.IntN(2) == 0
		c.perform(c.ticked(c.queued > 0, !c.tickDue))
	case choice >= 8 && len(c.turns) > 0:
		c.finish(random.IntN(len(c.turns)), []time.Duration{quickTime, slowTime}[random.IntN(2)])
	}
}

// A handler may block for ever, so a call may wait for one only at the limit.
func TestAQueuedCallAlwaysHasHelpOnItsWay(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 500 {
		c := &crew{scheduler: scheduler{limit: 1 + random.IntN(5)}}
		for range 400 {
			c.step(random)
			helped := c.awake > 0 || c.woken || c.tickDue || len(c.turns) == c.limit
			if c.queued > 0 && !helped || c.workers > c.limit || c.running() != len(c.turns) {
				require.FailNow(t, "a call is stranded, or the workers are miscounted", "%+v", *c)
			}
		}
	}
}
