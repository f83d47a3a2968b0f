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
	e.add(m, 3, tensor.Tensor{DataType: tensor.Uint8, Shape: tensor.Shape{2 * goldenOffset}, Data: bytes.Repeat([]byte{9}, 2*goldenOffset)})
	t, p := &m.Tensors[3], &m.places[3]
	p.data, p.offset = p.data[goldenOffset-p.offset:][:1000], goldenOffset
	t.Data, t.Shape[0] = p.data, 1000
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
	assert.Equal(t, want["hello"], encodeHello(3, 0))
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	defer b.Discard()
	ring := published{end: b}

	require.NoError(t, a.listen().Send(Header{Kind: KindCall, Arg: 7, ID: goldenID}, goldenCall(a), nil))
	assert.Equal(t, want["call"], ring.next())
	message := make([]byte, 64)
	n, files, err := shm.Receive(b.socket, message, 0)
	require.NoError(t, err)
	closeFiles(files)
	assert.Equal(t, want["segment"], message[:n])
	assert.Len(t, files, 1)

	for name, h := range map[string]Header{
		"cancel": {Kind: KindCancel, ID: goldenID}, "credit": {Kind: KindCredit, Arg: 8, ID: goldenID},
		"forget": {Kind: KindForget, Arg: 7}, "drain": {Kind: KindDrain},
		"abandon": {Kind: kindRelease, Flags: flagAbandon, ID: 1 << 32}, "unmap": {Kind: kindUnmap, Arg: 1},
	} {
		a.Notify(h)
		assert.Equal(t, want[name], ring.next(), name)
	}
}

func TestGoldenBytesOfWhatAStubReadsAndWrites(t *testing.T) {
	want := golden(t)
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	require.NoError(t, a.Send(Header{Kind: KindCall, Arg: 7, ID: goldenID}, goldenCall(a), nil))
	call := b.listen().next()
	require.Equal(t, want["call"], call.record)

	assert.Equal(t, Header{Kind: KindCall, Arg: 7, ID: goldenID}, call.Header)
	inputs := call.message
	for i := range inputs.Tensors {
		require.NoError(t, inputs.Accept(i))
	}
	words, err := tensor.FromStrings("t1", []string{"ab", "", ""}, 3)
	require.NoError(t, err)
	assert.Equal(t, []tensor.Tensor{
		tensor.FromSlice("t0", []float32{1, -2, 0.5}, 1, 3), tensor.FromSlice("t2", []int16{-441}, []int64{}...),
		words, tensor.FromSlice("t3", bytes.Repeat([]byte{9}, 1000), 1000),
	}, inputs.Tensors)
	assert.Equal(t, goldenDeadline, inputs.Deadline())
	assert.Equal(t, "r1", inputs.RequestID())
	assert.Equal(t, map[string]any{"b": true, "i": int64(-2), "u": uint64(3), "f": 0.5, "s": "é"}, inputs.Params())

	reply := new(Message)
	_, err = reply.Declare("", tensor.Uint8, 0, []int64{600}, 600)
	require.NoError(t, err)
	reply.SetIndex(0, 1)
	require.True(t, reply.Refer(inputs.Tensors[3].Data[400:], inputs))
	require.NoError(t, b.Send(Header{Kind: KindReply, Flags: FlagResponse, ID: goldenID}, reply, nil))
	reply.Reset()
	reply.SetErrorText("bad")
	require.NoError(t, b.Send(Header{Kind: KindReply, Flags: FlagFinal, Arg: 3, ID: goldenID}, reply, inputs))
	ring := published{end: a}
	for _, name := range []string{"reply", "release", "failure"} {
		assert.Equal(t, want[name], ring.next(), name)
	}

	returned := a.listen().next().message.Tensors[0]
	assert.True(t, returned.ReadOnly)
	assert.Equal(t, bytes.Repeat([]byte{9}, 600), returned.Data)
	assert.Equal(t, "bad", a.next().message.ErrorText())
}

func TestControlWordsAreWhereTheSpecificationSays(t *testing.T) {
	a, b := connect(t, newEndpoint(t), newEndpoint(t))
	defer a.Discard()
	a.Notify(Header{Kind: KindDrain})
	segments := map[*end][]byte{a: a.own.Bytes(), b: b.own.Bytes()}
	b.listen().next()
	word := func(e *end, offset int) uint64 { return le.Uint64(segments[e][offset:]) }
	assert.EqualValues(t, 64, word(a, 128), "tail")
	assert.EqualValues(t, 64, word(b, 256), "head")
	assert.EqualValues(t, 1, word(b, 384), "sleep")
	for range ringBytes/64 + 1 {
		b.Notify(Header{Kind: KindDrain})
	}
	assert.EqualValues(t, 1, word(b, 392), "want room")
}
