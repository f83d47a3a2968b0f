package badpeer

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

const blockBytes, heldValue = 32 << 10, 0xA7

func filled(value byte) order { return order{size: blockBytes, value: value, timeout: usual.timeout} }

// churn makes the real side allocate and free blocks of the size of a held one.
func (m *mock) churn() {
	for value := range byte(4) {
		x := m.begin(filled(value))
		x.hold()
		require.Equal(m.t, blockBytes, bytes.Count(x.block().data, []byte{value}))
		x.release(x.received)
	}
}

func requireIntact(t *testing.T, block entry) {
	t.Helper()
	require.EqualValues(t, lent, block.place)
	require.Equal(t, blockBytes, bytes.Count(block.data, []byte{heldValue}), "a held block has changed")
}

func TestAHeldBlockNeverChanges(t *testing.T) {
	against(t, roles, func(t *testing.T, w *world) {
		var held []entry
		hold := func(x *exchange) *exchange {
			if w.role == "stub" {
				x.hold()
			}
			held = append(held, x.block())
			return x
		}
		check := func(after func()) {
			t.Helper()
			after()
			for _, block := range held {
				requireIntact(t, block)
			}
		}

		m := w.connect()
		if x := hold(m.begin(filled(heldValue))); w.role == "backend" {
			x.hold()
			brief := filled(heldValue)
			brief.timeout = 200 * time.Millisecond
			x = hold(m.begin(brief))
			require.Equal(t, callFailed, x.outcome().verdict)
			check(m.churn)
			m.send(x.record)
		}
		check(m.churn)

		for _, end := range []func(*mock){
			func(*mock) {},
			func(m *mock) { m.post([]byte{messageBye}) },
			func(m *mock) { m.send(record{kind: 127}) },
			func(m *mock) { m.send(record{kind: kindRelease, flags: 1, id: held[len(held)-1].lease}) }, // abandon
		} {
			hold(m.begin(filled(heldValue)))
			end(m)
			m.hangUp()
			m = w.connect()
			check(m.churn)
		}

		hold(m.begin(filled(heldValue)))
		w.daemon.Kill()
		check(m.churn)
		check(w.real.Kill)
	})
}

// The block is a backend's, which a relay has lent on to the mock.
func TestABlockThatWasLentOnNeverChanges(t *testing.T) {
	for i, language := range languages {
		t.Run(language+" relay", func(t *testing.T) {
			w := emptyWorld(t, languages[(i+1)%len(languages)], "backend")
			w.real = w.start(w.language, "backend", "relay")
			relay := w.start(language, "relay")
			m := w.connect()
			var held []entry
			for _, lose := range []func(){
				func() { m.hangUp() },
				func() {
					relay.Kill()
					m.hangUp()
					relay = w.start(language, "relay")
				},
			} {
				x := m.begin(filled(heldValue))
				held = append(held, x.block())
				require.True(t, maps(t, w.real, m.mapped[x.block().segment]), "the relay made a copy")
				lose()
				require.Equal(t, linkEnded, x.outcome().verdict)
				m = w.connect()
				m.churn()
				for _, block := range held {
					requireIntact(t, block)
				}
			}
		})
	}
}

func maps(t *testing.T, p *testkit.Process, s segment) bool {
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(int(s.Fd()), &stat))
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.PID()))
	require.NoError(t, err)
	return bytes.Contains(text, fmt.Appendf(nil, " %d ", stat.Ino))
}

// sees reports whether any segment that the mock has been given holds a run of a value.
func (m *mock) sees(value byte) bool {
	for _, s := range m.held {
		for end := int64(0); ; {
			start, err := s.Seek(end, unix.SEEK_DATA)
			if err != nil {
				require.ErrorIs(m.t, err, unix.ENXIO)
				break
			}
			end, err = s.Seek(start, unix.SEEK_HOLE)
			require.NoError(m.t, err)
			if s.Name() != "mock" && bytes.Contains(s.memory[start:end], bytes.Repeat([]byte{value}, 16)) {
				return true
			}
		}
	}
	return false
}

// The model's output "blank" shows whatever its memory held before.
func TestOneBackendNeverSeesAnothersTensors(t *testing.T) {
	const secret = 0x5E
	against(t, roles[:1], func(t *testing.T, w *world) {
		owner, other := w.connect(), w.connect()
		calls := func(m *mock, value byte) {
			for _, size := range []int{64, 512, 1000, blockBytes} {
				m.begin(order{size: size, value: value}).finish()
			}
		}
		for range 3 {
			calls(owner, secret)
			calls(other, 1)
			assert.False(t, other.sees(secret))
		}
		require.True(t, owner.sees(secret))
		owner.hangUp()
		for _, m := range []*mock{other, w.connect()} {
			calls(m, 1)
			assert.False(t, m.sees(secret))
		}
	})
}
