package badpeer

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStubGivesUpOnABackendThatNeverReads(t *testing.T) {
	const inFlightAt, backlogBytes = 128, 128 << 20
	against(t, roles[:1], func(t *testing.T, w *world) {
		b, m := w.bystander(), w.connect()
		o := order{size: 8, padding: 30000}
		for sent := 0; !m.ended; sent += 256 {
			require.Less(t, sent*o.padding, backlogBytes, "the backlog has no bound")
			for range 256 {
				call := m.proper(o)
				call.tensors[tensorFloats].order = 1 // the calls share it, so it must need no conversion
				m.send(call)
			}
			m.await("the calls end", func() bool {
				return m.ended || m.peer.word(headAt).Load() == m.written && m.peerTable.word(inFlightAt).Load() == 0
			})
			require.Equal(t, b.seen, b.begin(usual).finish())
		}
		assert.Contains(t, m.bye, "stopped reading")
	})
}

func TestCallsToAStubThatNeverReadsEndAtTheirDeadlines(t *testing.T) {
	against(t, roles[1:], func(_ *testing.T, w *world) {
		b := w.bystander()
		x := b.begin(usual)
		m := w.connect()
		m.begin(usual).finish()
		m.await("the ring is full", func() bool {
			stuck := exchange{mock: m, answer: w.ask(order{size: 8, padding: 60000, timeout: 20 * time.Millisecond})}
			require.Regexp(w.t, "deadline|time", stuck.outcome().text)
			return m.peer.word(wantRoomAt).Load() != 0
		})
		assert.Equal(w.t, b.seen, x.finish())
	})
}

func TestAPeerThatNeverReleasesHoldsTheBudgetOnlyWhileItIsLinked(t *testing.T) {
	against(t, roles, func(t *testing.T, w *world) {
		b, m := w.bystander(), w.connect()
		m.begin(usual).finish()
		const size = budgetBytes / 8
		source := m.create(size+xAt, sizeSeals)
		m.post(announcement(2), source.File)
		m.await("the budget is used up", func() bool {
			x := &exchange{mock: m}
			if o := (order{size: size, timeout: 200 * time.Millisecond}); w.role == "stub" {
				x.record = m.proper(o)
				x.record.tensors[tensorX].segment = 2
				x.record.extensions = extension(extensionDeadline, le.AppendUint64(nil, uint64(time.Now().Add(o.timeout).UnixNano())))
				m.send(x.record)
			} else {
				x.answer = w.ask(o)
				m.await("the call ends", func() bool {
					if call, ok := m.take(); ok {
						m.send(m.replyTo(call))
					}
					return len(x.answer) > 0
				})
			}
			return strings.Contains(x.outcome().text, "budget")
		})
		m.hangUp()
		assert.Equal(t, b.seen, b.begin(usual).finish())
	})
}
