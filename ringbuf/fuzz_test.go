package ringbuf

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

const fuzzRingBytes = 512

// framesOf reads a ring as docs/format.md says to, up to the first fault.
func framesOf(data []byte, head, tail uint64) (records [][]byte, ok bool) {
	if tail-head > fuzzRingBytes || tail%64 != 0 {
		return nil, false
	}
	for head != tail {
		frame := data[head%fuzzRingBytes:]
		length := uint64(le.Uint32(frame))
		size := (8 + length + 63) / 64 * 64
		switch {
		case length == 0xFFFFFFFF && uint64(len(frame)) < tail-head:
			head += uint64(len(frame))
		case length > fuzzRingBytes/2-8 || size > tail-head || size > uint64(len(frame)):
			return records, false
		default:
			records, head = append(records, frame[8:][:length]), head+size
		}
	}
	return records, true
}

// A reader gets what the format says from any bytes, and never more.
func FuzzFrames(f *testing.F) {
	f.Add([]byte{3, 0, 0, 0, 0, 0, 0, 0, 'a', 'b', 'c'}, uint8(0), uint64(128))
	f.Add(append(make([]byte, 448), 0xff, 0xff, 0xff, 0xff), uint8(7), uint64(576))
	f.Add([]byte{249}, uint8(0), uint64(512))
	f.Fuzz(func(t *testing.T, data []byte, passed uint8, tail uint64) {
		e := newEnds(t, fuzzRingBytes)
		for range passed % 16 {
			e.pass(t, nil)
		}
		copy(e.Data, data)
		le.PutUint64(e.Tail, tail)
		want, ok := framesOf(e.Data, 64*uint64(passed%16), tail)
		for _, record := range want {
			got, err := e.r.Next()
			require.NoError(t, err)
			require.Equal(t, record, got)
			require.Len(t, got, cap(got))
		}
		_, err := e.r.Next()
		require.ErrorIs(t, err, map[bool]error{true: ErrEmpty, false: ErrCorrupt}[ok])
	})
}

// Whatever head says, a writer that takes it leaves alone the frames from there on.
func FuzzHead(f *testing.F) {
	f.Add([]byte{0, 200, 100, 248, 56, 57, 248}, uint64(320))
	f.Add([]byte{248, 248, 1}, uint64(65))
	f.Fuzz(func(t *testing.T, sizes []byte, head uint64) {
		e := newEnds(t, fuzzRingBytes)
		le.PutUint64(e.Head, head)
		var starts []uint64
		var frames, contents [][]byte
		for i, size := range sizes {
			tail := le.Uint64(e.Tail)
			record, err := e.w.Reserve(int(size) % (e.w.MaxRecord() + 1))
			if errors.Is(err, ErrCorrupt) {
				require.True(t, head > tail || head%64 != 0, "a good head is refused")
				return
			} else if err != nil {
				require.ErrorIs(t, err, ErrFull)
				require.NotEqual(t, head, tail, "an empty ring is full")
				continue
			}
			copy(record, pattern(i, len(record)))
			e.w.Publish()
			starts = append(starts, le.Uint64(e.Tail)-frameSize(len(record)))
			frames, contents = append(frames, record), append(contents, bytes.Clone(record))
			for j, start := range starts {
				require.True(t, start < head || bytes.Equal(frames[j], contents[j]), "unread frame %d is overwritten", j)
			}
		}
	})
}
