package badpeer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABadHelloIsRefused(t *testing.T) {
	patched := func(at int, value byte) func(*mock) {
		return func(m *mock) {
			message := hello()
			message[at] = value
			m.post(message, m.own.File, m.table.File())
		}
	}
	ring := func(size, seals int) func(*mock) {
		return func(m *mock) { m.post(hello(), m.create(ringAt+size, seals).File, m.table.File()) }
	}
	cases := []struct {
		name, want string
		say        func(*mock)
	}{
		{"another message", "not a hello", patched(0, messageWake)},
		{"a short message", "not a hello", func(m *mock) { m.post(hello()[:15], m.own.File, m.table.File()) }},
		{"no common version", "versions 9 to 1", patched(2, 9)},
		{"a row out of range", "row 1024", patched(7, 4)},
		{"one descriptor", "1 descriptors", func(m *mock) { m.post(hello(), m.own.File) }},
		{"three descriptors", "3 descriptors", func(m *mock) { m.post(hello(), m.own.File, m.table.File(), m.heap.File) }},
		{"short counters", "4096 bytes", func(m *mock) { m.post(hello(), m.own.File, m.create(4096, sizeSeals).File) }},
		{"an unsealed ring", "sealed", ring(ringBytes, 0)},
		{"a short ring", "fewer than", ring(32<<10, sizeSeals)},
		{"a ring of an odd size", "power of two", ring(ringBytes+64, sizeSeals)},
		{"a ring above the limit", "power of two", ring(2<<30, sizeSeals)},
	}
	against(t, roles, func(_ *testing.T, w *world) {
		b := w.bystander()
		for _, c := range cases {
			b.watch(c.name, func(t *testing.T) {
				m := w.newMock()
				if err := m.greet(func() { c.say(m) }); w.role == "stub" {
					require.Error(t, err)
					assert.Regexp(t, c.want, err.Error())
					require.NoError(t, m.farSocket.Close())
				}
				m.awaitEnd()
			})
		}
	})
}
