package link

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

const fuzzSegmentBytes, fuzzLeaseOffset, fuzzLeaseBytes = 8192, 4096, 1024

// fuzzLink has segment 1 mapped, has granted one lease on it, and has no peer to release to.
func fuzzLink(f *testing.F) (l *Link, memory []byte, leaseID uint64) {
	table, err := counters.Create()
	require.NoError(f, err)
	f.Cleanup(table.Close)
	segment, err := shm.Create(fuzzSegmentBytes, shm.ReadWrite)
	require.NoError(f, err)
	f.Cleanup(segment.Close)
	ours, theirs, err := shm.SocketPair()
	require.NoError(f, err)
	f.Cleanup(func() { _, _ = ours.Close(), theirs.Close() })
	l = &Link{socket: ours, table: table, row: table.Row(0), err: ErrClosed, mapped: map[uint32]*shm.Segment{1: segment}}
	lent := &buffer{segment: segment}
	lent.holders.Store(1)
	return l, segment.Bytes(), l.leases.add(lease{buffer: lent, offset: fuzzLeaseOffset, sizeBytes: fuzzLeaseBytes})
}

func littleWords(words ...uint64) (out []byte) {
	for _, word := range words {
		out = le.AppendUint64(out, word)
	}
	return out
}

// tensorsOf reads a body as docs/format.md says to.
func tensorsOf(body []byte, count int, memory []byte, leaseID uint64) (tensors []tensor.Tensor, rest []byte, ok bool) {
	take := func(size uint64) (taken []byte) {
		if ok = ok && size <= uint64(len(body)); !ok {
			return make([]byte, 24)
		}
		taken, body = body[:size], body[(size+7)&^7:]
		return taken
	}
	for ok = count <= len(testSpecs); ok && len(tensors) < count; {
		header := take(16)
		t := tensor.Tensor{Name: fmt.Sprint("t", le.Uint16(header)), DataType: tensor.DataType(header[2]), Order: tensor.ByteOrder(header[3])}
		for range header[4] {
			t.Shape = append(t.Shape, int64(le.Uint64(take(8))))
		}
		if place, size := header[5], le.Uint64(header[8:]); place == 0 {
			t.Data = take(size)
		} else {
			reference := take(24)
			offset, start, end, known := le.Uint64(reference[8:]), uint64(64), uint64(len(memory)), le.Uint32(reference[16:]) == 1
			if place != 1 {
				start, end, known = fuzzLeaseOffset, fuzzLeaseOffset+fuzzLeaseBytes, place == 2 && le.Uint64(reference) == leaseID
			}
			if ok = ok && known && start <= offset && size <= end && offset <= end-size && offset%uint64(max(1, t.DataType.Size())) == 0; ok {
				t.Data, t.ReadOnly = memory[offset:][:size], header[6]&1 != 0
			}
		}
		tensors, ok = append(tensors, t), ok && int(le.Uint16(header)) < len(testSpecs)
	}
	return tensors, body, ok
}

// A record decodes to what the format says, or is a violation, and either way leaves nothing held.
func FuzzRecord(f *testing.F) {
	l, memory, leaseID := fuzzLink(f)
	for i := shm.HeaderSize; i < len(memory); i++ {
		memory[i] = byte(i % 251)
	}
	inline := littleWords(0x01_02_07_0002, 4, 2, 0x04030201)
	lent := littleWords(0x01_01_01_02_0b_0000, 800, 200, 7, 64, 1)
	returned := littleWords(0x02_01_00_02_0003, 600, 600, leaseID, fuzzLeaseOffset+8, 0)
	f.Add(uint8(3), slices.Concat(inline, lent, returned, littleWords(2<<32|extensionRequestID, 'r')))
	f.Add(uint8(2), slices.Concat(returned, returned))
	f.Add(uint8(2), slices.Concat(lent, lent[:40]))
	f.Fuzz(func(t *testing.T, count uint8, body []byte) {
		body = body[:len(body)&^7]
		want, rest, ok := tensorsOf(body, int(count), memory, leaseID)
		m, ring := new(Message), slices.Clone(body)
		err := Body{l, ring, int(count)}.Decode(m, testSpecs)
		clear(ring)
		if !ok || checkExtensions(rest) != nil {
			require.ErrorContains(t, err, "protocol violation")
			want = nil
		} else {
			require.NoError(t, err)
			require.Len(t, m.Tensors, len(want))
			require.True(t, bytes.Equal(rest, m.extensions))
		}
		for i, w := range want {
			got := m.Tensors[i]
			require.True(t, got.Name == w.Name && got.DataType == w.DataType && got.Order == w.Order && slices.Equal(got.Shape, w.Shape) &&
				bytes.Equal(got.Data, w.Data) && cap(got.Data) == len(w.Data) && (got.ReadOnly || !w.ReadOnly), "tensor %d is %v, not %v", i, got, w)
		}
		for i := range want {
			before := m.Tensors[i].Clone()
			if err := m.Accept(i); err != nil {
				require.Error(t, before.Validate())
				require.ErrorContains(t, err, before.Name)
			} else {
				require.NoError(t, before.Validate())
				require.True(t, bytes.Equal(before.ConvertOrder(tensor.NativeOrder).Data, m.Tensors[i].Data))
			}
		}
		m.Reset()
		require.EqualValues(t, 1, l.leases.slots[0].buffer.holders.Load())
	})
}

// extensionsOf reads extensions as docs/format.md says to. text is all that must be UTF-8.
func extensionsOf(in []byte) (last map[uint32][]byte, params map[string]any, text []byte, ok bool) {
	last, params = map[uint32][]byte{}, map[string]any{}
	for len(in) > 0 {
		kind, size := le.Uint32(in), int(le.Uint32(in[4:]))
		if size > len(in)-8 || size < map[uint32]int{1: 8, 3: 16, 5: 24}[kind] {
			return nil, nil, nil, false
		}
		body := in[8:][:size]
		last[kind], in = body, in[8+(size+7)&^7:]
		switch kind {
		case 2, 4:
			text = fmt.Appendf(text, "%s ", body)
		case 3:
			keyEnd, number := 16+int(le.Uint32(body[4:])), le.Uint64(body[8:])
			if keyEnd > size {
				return nil, nil, nil, false
			}
			values := map[uint32]any{1: number != 0, 2: int64(number), 3: number, 4: math.Float64frombits(number), 5: string(body[keyEnd:])}
			if value, known := values[le.Uint32(body)]; known {
				params[string(body[16:keyEnd])] = value
				text = fmt.Appendf(text, "%s %v ", body[16:keyEnd], value)
			}
		}
	}
	return last, params, text, true
}

// Extensions mean what the format says, and the same once they are written again. Their text is UTF-8.
func FuzzExtensions(f *testing.F) {
	seed := new(Message)
	seed.SetDeadline(goldenDeadline)
	seed.SetErrorText("bad")
	seed.SetTiming(Timing{1, 2, 3, 4})
	require.NoError(f, seed.SetRequestID("r1"))
	for pair := range slices.Chunk(goldenParams, 2) {
		require.NoError(f, seed.SetParam(pair[0].(string), pair[1]))
	}
	f.Add(seed.extensions)
	f.Add(seed.extensions[:len(seed.extensions)-8])
	f.Add(littleWords(1<<32|extensionRequestID, 0xff))
	f.Add(littleWords(16<<32|extensionTiming, 1, 2))
	f.Fuzz(func(t *testing.T, in []byte) {
		m, again := new(Message), new(Message)
		in = in[:min(len(in), maxExtensionBytes/2)&^7]
		last, params, text, ok := extensionsOf(in)
		if err := (Body{bytes: in}).Decode(m, nil); !ok || !utf8.Valid(text) {
			require.ErrorContains(t, err, "protocol violation")
			return
		} else if err != nil {
			t.Fatal(err)
		}
		require.Equal(t, string(last[2]), m.RequestID())
		require.Equal(t, string(last[4]), m.ErrorText())
		if require.Equal(t, last[1] == nil, m.Deadline().IsZero()); last[1] != nil {
			require.EqualValues(t, le.Uint64(last[1]), m.Deadline().UnixNano())
		}
		if last[5] != nil {
			again.SetTiming(m.Timing())
			require.Equal(t, last[5][:24], again.last(extensionTiming))
		}
		for key, value := range params {
			require.NoError(t, again.SetParam(key, value))
		}
		for _, got := range []map[string]any{m.Params(), again.Params()} {
			require.Len(t, got, len(params))
			for key, value := range params {
				require.Equal(t, fmt.Sprintf("%T %[1]v", value), fmt.Sprintf("%T %[1]v", got[key]))
			}
		}
	})
}
