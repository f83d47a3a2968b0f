package badpeer

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func cases(t *testing.T) int { return setting(t, "CASES", 200) }

func seeded(t *testing.T, stream int) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(setting(t, "SEED", 1)), uint64(stream)))
}

func scribble(random *rand.Rand, memory []byte) {
	for i := range memory {
		memory[i] = byte(random.Uint32())
	}
}

// Random bytes may happen to be harmless, so a record that never is follows them.
func TestRandomBytesEndOnlyTheirLink(t *testing.T) {
	targets := []func(*exchange, *rand.Rand){
		func(x *exchange, random *rand.Rand) { scribble(random, x.write(x.record.bytes())[:8]) },
		func(x *exchange, random *rand.Rand) { scribble(random, x.write(x.record.bytes())[8:24]) },
		func(x *exchange, random *rand.Rand) { scribble(random, x.write(x.record.bytes())[24:]) },
		func(x *exchange, random *rand.Rand) {
			scribble(random, x.own.memory[ringAt+x.written:])
			x.written += 64 * random.Uint64N(ringBytes/128)
		},
		func(x *exchange, random *rand.Rand) { scribble(random, x.own.memory[:ringAt]) },
	}
	against(t, roles, func(t *testing.T, w *world) {
		b := w.bystander()
		for i := range cases(t) / 20 {
			b.watch(fmt.Sprint(i), func(t *testing.T) {
				x := w.connect().begin(usual)
				targets[i%len(targets)](x, seeded(t, i))
				x.send(record{kind: 127})
				assert.Contains(t, x.awaitEnd(), "protocol violation")
			})
		}
	})
}

// A writer looks at head only when it runs out of room.
func TestARandomHeadEndsOnlyItsLink(t *testing.T) {
	against(t, roles, func(_ *testing.T, w *world) {
		w.bystander().watch("head", func(t *testing.T) {
			m, o := w.connect(), usual
			m.begin(usual).finish()
			m.keepHead, o.padding = true, 30000
			m.own.word(headAt).Store(seeded(t, 0).Uint64() &^ 63)
			for range 10 {
				if w.role == "stub" {
					m.send(m.proper(o))
				} else {
					w.ask(o)
				}
			}
			assert.Contains(t, m.awaitEnd(), "head is")
		})
	})
}

// The real side may see either length. What it accepts must be what the right one gives.
func TestLengthsThatChangeAfterPublishing(t *testing.T) {
	const frameHeader, recordHeader = 8, 16
	lengths := map[string]func(x *exchange, frame []byte) *byte{
		"a frame's":         func(_ *exchange, frame []byte) *byte { return &frame[3] },
		"a tensor's":        func(_ *exchange, frame []byte) *byte { return &frame[frameHeader+recordHeader+11] },
		"a shape's":         func(_ *exchange, frame []byte) *byte { return &frame[frameHeader+recordHeader+19] },
		"a BYTES element's": func(x *exchange, _ []byte) *byte { return &x.heap.memory[wordsAt+3] },
		"an extension's": func(x *exchange, frame []byte) *byte {
			return &frame[frameHeader+len(x.record.bytes())-len(x.record.extensions)+7]
		},
	}
	against(t, roles, func(_ *testing.T, w *world) {
		b := w.bystander()
		for name, find := range lengths {
			b.watch(name, func(t *testing.T) {
				for range cases(t) / 100 {
					x := w.connect().begin(usual)
					x.record.tensors[tensorWords].place = lent
					stop := flicker(t, find(x, x.write(x.record.bytes())))
					x.publish(x.written)
					got := x.outcome()
					if stop(); got.verdict == accepted {
						require.Equal(t, b.seen, got.text)
					} else {
						require.Regexp(t, "protocol violation|tensor .(x|words).", got.text)
					}
					x.hangUp()
					x.free()
				}
			})
		}
	})
}

// flicker keeps flipping a bit until it is stopped.
func flicker(t *testing.T, at *byte) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !stopped.Load() {
			*at ^= 0x40
			runtime.Gosched()
		}
	})
	stop = func() {
		stopped.Store(true)
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}
