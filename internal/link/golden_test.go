package link

import (
	"bytes"
	"encoding/hex"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

func golden(t *testing.T) map[string][]byte {
	text, err := os.ReadFile("testdata/golden.txt")
	require.NoError(t, err)
	entries := map[string][]byte{}
	for _, entry := range strings.Split(regexp.MustCompile(`#.*`).ReplaceAllString(string(text), ""), "==")[1:] {
		fields := strings.Fields(entry)
		entries[fields[0]], err = hex.DecodeString(strings.Join(fields[1:], ""))
		require.NoError(t, err, fields[0])
	}
	return entries
}

const goldenID, goldenOffset = 1<<16 | 5, 65536

var (
	goldenDeadline = time.Unix(1700000000, 1)
	goldenParams   = []any{"b", true, "i", int64(-2), "u", uint64(3), "f", 0.5, "s", "é"}
)

// goldenCall builds the call of golden.txt. Its lent tensor is placed by hand,
// since a heap's offsets depend on the size of a page.
func goldenCall(e *end) *Message {
	m := new(Message)
	words, err := tensor.FromStrings("", []string{"ab", "", ""}, 3)
	require.NoError(e, err)
	words.Order = 0
	e.add(m, 0, tensor.FromSlice("", []float32{1, -2, 0.5}, 1, 3).ConvertOrder(tensor.LittleEndian))
	e.add(m, 2, tensor.FromSlice("", []int16{-441}).ConvertOrder(tensor.BigEndian))
	e.add(m, 1, words)
	whole := new(Message)
	defer whole.Reset()
	e.add(whole, 3, tensor.FromSlice("", bytes.Repeat([]byte{9}, 2*goldenOffset), 2*goldenOffset))
	e.refer(m, 3, whole.Last().Data[goldenOffset-whole.Last().Offset():][:1000], whole)
	m.SetDeadline(goldenDeadline)
	require.NoError(e, m.SetRequestID("r1"))
	for i := 0; i < len(goldenParams); i += 2 {
		require.NoError(e, m.SetParam(goldenParams[i].(string), goldenParams[i+1]))
	}
	return m
}

// published reads the ring of an end that no poller reads, straight from the
// peer's segment at the offsets of the specification.
type published struct {
	*end
	read int
}

func (p *published) next() []byte {
	segment := p.peer.Bytes()
	require.Less(p, uint64(p.read), le.Uint64(segment[128:]))
	frame := segment[512+p.read:]
	length := int(le.Uint32(frame))
	p.read += (8 + length + 63) / 64 * 64
	return frame[8:][:length]
}

func TestGoldenBytesOfWhatABackendWrites(t *testing.T) {
	want := golden(t)
	assert.Equal(t, want["hello"], wire.Hello{Row: 3}.Bytes())
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	ring := published{end: b}

	require.NoError(t, a.listen().send(wire.Header{Kind: wire.KindCall, Arg: 7, ID: goldenID}, goldenCall(a), nil))
	assert.Equal(t, want["call"], ring.next())
	message := make([]byte, 64)
	n, files, err := shm.Receive(b.socket, message, 0)
	require.NoError(t, err)
	closeFiles(files)
	assert.Equal(t, want["segment"], message[:n])
	assert.Len(t, files, 1)

	for name, h := range map[string]wire.Header{
		"cancel": {Kind: wire.KindCancel, ID: goldenID}, "credit": {Kind: wire.KindCredit, Arg: 8, ID: goldenID},
		"forget": {Kind: wire.KindForget, Arg: 7}, "drain": {Kind: wire.KindDrain},
		"abandon": {Kind: wire.KindRelease, Flags: wire.FlagAbandon, ID: 1 << 32}, "unmap": {Kind: wire.KindUnmap, Arg: 1},
	} {
		a.Notify(h)
		assert.Equal(t, want[name], ring.next(), name)
	}
}

func TestGoldenBytesOfWhatAStubReadsAndWrites(t *testing.T) {
	want := golden(t)
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	require.NoError(t, a.send(wire.Header{Kind: wire.KindCall, Arg: 7, ID: goldenID}, goldenCall(a), nil))
	call := b.listen().next()
	require.Equal(t, want["call"], call.record)

	assert.Equal(t, wire.Header{Kind: wire.KindCall, Arg: 7, ID: goldenID}, call.Header)
	inputs := call.message
	for i := range inputs.Entries {
		require.NoError(t, inputs.Entries[i].Accept())
	}
	words, err := tensor.FromStrings("t1", []string{"ab", "", ""}, 3)
	require.NoError(t, err)
	assert.Equal(t, []tensor.Tensor{
		tensor.FromSlice("t0", []float32{1, -2, 0.5}, 1, 3), tensor.FromSlice("t2", []int16{-441}, []int64{}...),
		words, tensor.FromSlice("t3", bytes.Repeat([]byte{9}, 1000), 1000),
	}, inputs.List())
	assert.Equal(t, goldenDeadline, inputs.Deadline())
	assert.Equal(t, "r1", inputs.RequestID())
	assert.Equal(t, map[string]any{"b": true, "i": int64(-2), "u": uint64(3), "f": 0.5, "s": "é"}, inputs.Params())

	reply := new(Message)
	b.refer(reply, 1, inputs.Entries[3].Data[400:], inputs)
	require.NoError(t, b.send(wire.Header{Kind: wire.KindReply, Flags: wire.FlagResponse, ID: goldenID}, reply, nil))
	reply.Reset()
	reply.SetErrorText("bad")
	require.NoError(t, b.send(wire.Header{Kind: wire.KindReply, Flags: wire.FlagFinal, Arg: 3, ID: goldenID}, reply, inputs))
	ring := published{end: a}
	for _, name := range []string{"reply", "release", "failure"} {
		assert.Equal(t, want[name], ring.next(), name)
	}

	returned := a.listen().next().message.Entries[0]
	assert.True(t, returned.ReadOnly)
	assert.Equal(t, bytes.Repeat([]byte{9}, 600), returned.Data)
	assert.Equal(t, "bad", a.next().message.ErrorText())
}

func TestControlWordsAreWhereTheSpecificationSays(t *testing.T) {
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	a.Notify(wire.Header{Kind: wire.KindDrain})
	segments := map[*end][]byte{a: a.own.Bytes(), b: b.own.Bytes()}
	b.listen().next()
	word := func(e *end, offset int) uint64 { return le.Uint64(segments[e][offset:]) }
	assert.EqualValues(t, 64, word(a, 128), "tail")
	assert.EqualValues(t, 64, word(b, 256), "head")
	assert.EqualValues(t, 1, word(b, 384), "sleep")
	for range ringBytes/64 + 1 {
		b.Notify(wire.Header{Kind: wire.KindDrain})
	}
	assert.EqualValues(t, 1, word(b, 392), "want room")
}
