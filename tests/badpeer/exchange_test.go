package badpeer

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/testkit"
)

// What the real side can do with a record.
const accepted, callFailed, linkEnded = "accepted it", "failed the call", "ended the link"

// outcome has the values that the real side saw, or else its error.
type outcome struct{ verdict, text string }

// order says what a call carries.
type order struct {
	size    int // of x
	value   byte
	padding int // bytes of parameter, which a real stub doubles in its reply
	timeout time.Duration
}

var usual = order{size: 1000, value: 1, timeout: testkit.Timeout}

// exchange is one call, at the point where the mock has to speak: with the call itself
// to a stub, or with the reply to a backend.
type exchange struct {
	*mock
	record   record // a proper one
	received record // from the real side: a backend's call, or once it has come, a stub's reply
	answer   chan string
}

// Positions in a proper record.
const tensorX, tensorWords, tensorBits, tensorFloats = 0, 1, 2, 3

const floatsAt, wordsAt, xAt = 4096, 8192, 12288 // in the mock's heap

// proper returns a record with lent and inline tensors, and a parameter of every type.
func (m *mock) proper(o order) record {
	m.serial++
	r := record{kind: kindCall, arg: m.plan, id: m.serial<<16 | m.serial%1024, tensors: []entry{
		{dataType: typeUint8, place: lent, offset: xAt, shape: []uint64{uint64(o.size)}, data: bytes.Repeat([]byte{o.value}, o.size)},
		{dataType: typeBytes, offset: wordsAt, shape: []uint64{2, 1}, data: []byte("\x02\x00\x00\x00ab\x00\x00\x00\x00")},
		{dataType: typeBool, shape: []uint64{3, 1}, data: []byte{1, 0, 1}},
		{dataType: typeFP32, order: 2, place: lent, offset: floatsAt, shape: []uint64{1, 200}, data: bytes.Repeat([]byte{1, 2, 3, 4}, 200)},
	}}
	for i := range r.tensors {
		t := &r.tensors[i]
		t.index, t.size, t.segment, t.lease = uint16(i), uint64(len(t.data)), 1, 0x77<<56|m.serial<<8|uint64(i)
	}
	m.lay(r)
	r.extensions = slices.Concat(
		extension(extensionDeadline, le.AppendUint64(nil, 8_000_000_000_500_000_000)), extension(extensionID, []byte("id")),
		parameter(1, "b", 1, ""), parameter(2, "i", math.MaxUint64, ""), parameter(3, "u", 3, ""),
		parameter(4, "f", math.Float64bits(0.5), ""), parameter(5, "s", 0, "é"+strings.Repeat("p", o.padding)))
	return r
}

// lay puts a record's payloads in the heap, where an earlier receiver may have converted them.
func (m *mock) lay(r record) {
	for _, t := range r.tensors {
		if t.offset != 0 {
			copy(m.heap.memory[t.offset:], t.data)
		}
	}
}

// ask has the real backend make a call.
func (w *world) ask(o order) chan string {
	var conn net.Conn
	testkit.Eventually(w.t, "the backend listens", func() bool {
		conn, _ = net.Dial("unix", w.path+".orders")
		return conn != nil
	})
	fmt.Fprintln(conn, o.size, o.value, o.padding, o.timeout.Milliseconds())
	answer := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(conn)
		_ = conn.Close()
		answer <- string(text)
	}()
	return answer
}

// begin starts an exchange. A backend may not yet prefer this link, so it is asked until it does.
func (m *mock) begin(o order) *exchange {
	m.t.Helper()
	if m.role == "stub" {
		return &exchange{mock: m, record: m.proper(o)}
	}
	var x *exchange
	answer := m.ask(o)
	m.await("a call arrives", func() bool {
		answered := len(answer) > 0
		for other := range m.mocks {
			if call, ok := other.take(); ok {
				x = &exchange{other, other.replyTo(call), call, answer}
				if other == m {
					return true
				}
				x.finish()
				answer = m.ask(o)
				return false
			}
		}
		if answered {
			require.NotEmpty(m.t, <-answer, "the backend has died")
			answer = m.ask(o)
		}
		return false
	})
	return x
}

func (m *mock) replyTo(call record) record {
	reply := m.proper(usual)
	reply.kind, reply.flags, reply.arg, reply.id = kindReply, finalResponse, 0, call.id
	return reply
}

// outcome waits to see what the real side makes of what the mock has sent.
func (x *exchange) outcome() outcome {
	x.t.Helper()
	if x.role == "backend" {
		select {
		case answer := <-x.answer:
			require.NotEmpty(x.t, answer, "the backend has died")
			if text, ok := strings.CutPrefix(answer, "ok "); ok {
				return outcome{accepted, text}
			} else if strings.Contains(answer, "lost the link") {
				return outcome{linkEnded, answer}
			}
			return outcome{callFailed, answer}
		case <-time.After(patience):
			require.FailNow(x.t, "the call did not end")
		}
	}
	var replied bool
	x.await("the stub answers", func() bool {
		ended := x.ended
		x.received, replied = x.take()
		return replied || ended
	})
	if !replied {
		return outcome{linkEnded, x.bye}
	}
	require.Equal(x.t, x.record.id, x.received.id)
	if x.received.arg != 0 {
		return outcome{callFailed, string(x.received.extension(extensionError))}
	}
	return outcome{accepted, string(x.received.extension(extensionParameter)[16+len("seen"):])}
}

// hold ends the exchange properly, but releases nothing. It returns the values that the real side saw.
func (x *exchange) hold() string {
	x.t.Helper()
	x.lay(x.record)
	x.send(x.record)
	got := x.outcome()
	require.Equal(x.t, accepted, got.verdict, got.text)
	return got.text
}

func (x *exchange) finish() string {
	x.t.Helper()
	seen := x.hold()
	x.release(x.received)
	return seen
}

// block returns the copy of x that the real side has sent.
func (x *exchange) block() entry {
	return x.received.tensors[slices.IndexFunc(x.received.tensors, func(t entry) bool { return t.index == 0 })]
}

// bystander is a link that keeps the rules, on the same stub or the same model handle.
type bystander struct {
	*mock
	seen string // in every usual exchange
}

func (w *world) bystander() bystander {
	m := w.connect()
	m.table.InFlight.Store(500) // so that a backend prefers any other link
	return bystander{m, m.begin(usual).finish()}
}

// watch runs a subtest in the middle of an exchange, which must come to no harm.
func (b bystander) watch(name string, test func(*testing.T)) {
	x := b.begin(usual)
	b.run(name, test)
	require.Equal(b.t, b.seen, x.finish(), "after %s", name)
}
