package link

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensorduct/tensorduct/internal/counters"
	"github.com/tensorduct/tensorduct/internal/lease"
	"github.com/tensorduct/tensorduct/internal/wire"
	"github.com/tensorduct/tensorduct/shm"
	"github.com/tensorduct/tensorduct/tensor"
)

const fuzzSegmentBytes, fuzzLeaseOffset, fuzzLeaseBytes = 8192, 4096, 1024

// fuzzLeaseID is that of a link's first lease.
const fuzzLeaseID = 1 << 32

// fuzzLink has segment 1 mapped, and has no peer to release to.
func fuzzLink(f *testing.F) (l *Link, memory []byte) {
	table, err := counters.Create()
	require.NoError(f, err)
	f.Cleanup(table.Close)
	segment, err := shm.Create(fuzzSegmentBytes, shm.ReadWrite)
	require.NoError(f, err)
	f.Cleanup(segment.Close)
	ours, theirs, err := shm.SocketPair()
	require.NoError(f, err)
	f.Cleanup(func() { _, _ = ours.Close(), theirs.Close() })
	l = &Link{socket: ours, row: table.Row(0), err: ErrClosed}
	l.mapped = map[uint32]*shm.Segment{1: segment}
	return l, segment.Bytes()
}

// thirdParty owns the memory that a fuzzed link has lent, and so learns when nobody holds it.
type thirdParty struct {
	lease.Debts
	repaid int
}

func (p *thirdParty) Repay(b *lease.Buffer) {
	p.repaid++
	p.Settle(b)
}

// lendThrough has a link grant its first lease, on segment 1.
func (p *thirdParty) lendThrough(t *testing.T, l *Link) {
	var ts lease.Tensors
	ts.Push(0)
	require.NoError(t, ts.GiveBorrowed(p.Borrow(l.mapped[1], p, 0, fuzzLeaseBytes), fuzzLeaseOffset, fuzzLeaseBytes, false))
	require.EqualValues(t, fuzzLeaseID, l.leases.Grant(ts.Last(), false, 0))
}

func littleWords(words ...uint64) (out []byte) {
	for _, word := range words {
		out = le.AppendUint64(out, word)
	}
	return out
}

// tensorsOf reads a body as docs/format.md says to.
func tensorsOf(body []byte, count int, memory []byte) (tensors []tensor.Tensor, rest []byte, ok bool) {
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
				start, end, known = fuzzLeaseOffset, fuzzLeaseOffset+fuzzLeaseBytes, place == 2 && le.Uint64(reference) == fuzzLeaseID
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
	l, memory := fuzzLink(f)
	for i := shm.HeaderSize; i < len(memory); i++ {
		memory[i] = byte(i % 251)
	}
	inline := littleWords(0x01_02_07_0002, 4, 2, 0x04030201)
	lent := littleWords(0x01_01_01_02_0b_0000, 800, 200, 7, 64, 1)
	returned := littleWords(0x02_01_00_02_0003, 600, 600, fuzzLeaseID, fuzzLeaseOffset+8, 0)
	requestID := littleWords(2<<32|2, 'r')
	f.Add(uint8(3), slices.Concat(inline, lent, returned, requestID))
	f.Add(uint8(2), slices.Concat(returned, returned))
	f.Add(uint8(2), slices.Concat(lent, lent[:40]))
	f.Fuzz(func(t *testing.T, count uint8, body []byte) {
		body = body[:len(body)&^7]
		want, rest, ok := tensorsOf(body, int(count), memory)
		owner := new(thirdParty)
		owner.lendThrough(t, l)
		m, ring := new(Message), slices.Clone(body)
		err := l.Decode(m, Body{ring, int(count)}, testSpecs)
		clear(ring)
		if !ok || new(wire.Extensions).ParseExtensions(rest) != nil {
			require.ErrorContains(t, err, "protocol violation")
			want = nil
		} else {
			require.NoError(t, err)
			require.Len(t, m.Entries, len(want))
			require.True(t, bytes.Equal(rest, m.ExtensionBytes()))
		}
		for i, w := range want {
			got := m.Entries[i].Tensor
			require.True(t, got.Name == w.Name && got.DataType == w.DataType && got.Order == w.Order && slices.Equal(got.Shape, w.Shape) &&
				bytes.Equal(got.Data, w.Data) && cap(got.Data) == len(w.Data) && (got.ReadOnly || !w.ReadOnly), "tensor %d is %v, not %v", i, got, w)
		}
		for i := range want {
			before := m.Entries[i].Clone()
			if err := m.Entries[i].Accept(); err != nil {
				require.Error(t, before.Validate())
				require.ErrorContains(t, err, before.Name)
			} else {
				require.NoError(t, before.Validate())
				require.True(t, bytes.Equal(before.ConvertOrder(tensor.NativeOrder).Data, m.Entries[i].Data))
			}
		}
		m.Reset()
		require.Zero(t, owner.repaid, "the lease has lost its hold")
		l.leases.AbandonAll()
		require.Equal(t, 1, owner.repaid, "the message has kept a hold")
	})
}
