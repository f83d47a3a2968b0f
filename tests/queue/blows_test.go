package queue

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

// crowd is two instances that are full, and two handles that hold calls. The victim's calls are the older.
type crowd struct {
	*world
	victim                   *cHandle
	running, victims, others []job
}

// A blow falls on a crowd. It returns what undoes the blow, once the other handle's calls have ended.
var blows = map[string]func(*crowd) (undo func()){
	"stop the caller": func(c *crowd) func() {
		require.NoError(c, c.victim.process.Signal(syscall.SIGSTOP))
		return func() { require.NoError(c, c.victim.process.Signal(syscall.SIGCONT)) }
	},
	"kill the caller": func(c *crowd) func() {
		require.NoError(c, c.victim.process.Kill())
		c.victim.killed, c.victims = true, nil
		return func() {}
	},
	"kill an instance": func(c *crowd) func() {
		c.busy().Kill()
		return func() {}
	},
	"kill the daemon": func(c *crowd) func() {
		c.daemon.Kill()
		return func() {}
	},
}

// place makes a call in any mode. With sequences, it is a whole sequence.
func (c *crowd) place(model handle, id string, params ...any) job {
	return c.submit(model, id, 1, append(params, "sequence_id", id, "sequence_start", true, "sequence_end", true)...)
}

// fill returns a call that is running in each instance.
func (c *crowd) fill(model handle, name string) (running []job) {
	for i := range 2 {
		id := fmt.Sprint(name, i)
		running = append(running, c.place(model, id, "gate", c.gate(id)))
		c.awaitStart(id)
	}
	return running
}

func newCrowd(w *world) *crowd {
	c, other := &crowd{world: w, victim: openC(w, testkit.Timeout).(*cHandle)}, w.open()
	// A handle's first call to an instance needs the daemon, to agree on a plan.
	for _, j := range c.fill(c.victim, "planning") {
		j.letThrough()
		j.succeeds()
	}
	c.running = c.fill(other, "running")
	for i := range 6 {
		c.victims = append(c.victims, c.place(c.victim, fmt.Sprint("victim", i)))
	}
	for i := range 6 {
		c.others = append(c.others, c.place(other, fmt.Sprint("other", i), "priority", 3))
	}
	return c
}

// A caller that falls silent is invited first, and must not keep the instances from the others. No call that
// had not started is lost, or runs twice.
func TestCallsThatWaitOutlastEveryBlow(t *testing.T) {
	for name, deal := range blows {
		t.Run(name, func(t *testing.T) {
			test := func(w *world) {
				c := newCrowd(w)
				undo := deal(c)
				for _, j := range c.running {
					j.letThrough()
				}
				params("pid", c.others...)
				undo()
				params("pid", c.victims...)
				for _, j := range append(c.victims, c.others...) {
					assert.Equal(w, 1, countOf(w.started(), j.id), j.id)
				}
			}
			eachStub(t, "levels", 2, test)
			eachStub(t, "one-seat", 2, test)
			eachBatcher(t, "eager-batches", 2, test)
		})
	}
}

func countOf(ids []string, wanted string) (count int) {
	for _, id := range ids {
		if id == wanted {
			count++
		}
	}
	return count
}
