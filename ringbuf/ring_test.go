package ringbuf

import (
	"bytes"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ends is a ring on the heap.
type ends struct {
	Memory
	w *Writer
	r *Reader
}

func newEnds(t testing.TB, dataBytes int) ends {
	t.Helper()
	e := ends{Memory: Split(make([]byte, Size(dataBytes)))}
	var err error
	e.w, err = NewWriter(e.Memory)
	require.NoError(t, err)
	e.r, err = NewReader(e.Memory)
	require.NoError(t, err)
	return e
}

// put reserves and fills a record, without publishing it.
func (e ends) put(t testing.TB, content []byte) {
	t.Helper()
	record, err := e.w.Reserve(len(content))
	require.NoError(t, err)
	copy(record, content)
}

// pass sends a record through an empty ring, and leaves it empty.
func (e ends) pass(t testing.TB, content []byte) {
	e.put(t, content)
	e.w.Publish()
	record, err := e.r.Next()
	if err != nil || !bytes.Equal(content, record) || cap(record) != len(content) || e.r.Ready() {
		require.FailNow(t, "the record did not pass", "sent %x, got %x of capacity %d, error %v", content, record, cap(record), err)
	}
	e.r.Release()
}

// pattern returns content that differs from one serial to the next.
func pattern(serial, sizeBytes int) []byte {
	content := make([]byte, sizeBytes)
	for i := range content {
		content[i] = byte(serial*31 + serial>>8 + i)
	}
	return content
}

func TestEverySizeAtEveryPosition(t *testing.T) {
	for _, dataBytes := range []int{128, 256, 1024} {
		for position := range dataBytes / frameAlign {
			for size := 0; size <= dataBytes/2-8; size++ {
				e := newEnds(t, dataBytes)
				for range position {
					e.pass(t, nil)
				}
				e.pass(t, pattern(1, size))
				e.pass(t, pattern(2, size))
			}
		}
	}
}

func TestEmptyUntilPublished(t *testing.T) {
	e := newEnds(t, 256)
	e.put(t, []byte("one"))
	e.put(t, []byte("two"))
	assert.False(t, e.r.Ready())
	_, err := e.r.Next()
	require.ErrorIs(t, err, ErrEmpty)

	e.w.Publish()
	for _, want := range []string{"one", "two"} {
		assert.True(t, e.r.Ready())
		record, err := e.r.Next()
		require.NoError(t, err)
		assert.Equal(t, want, string(record))
	}
	_, err = e.r.Next()
	assert.ErrorIs(t, err, ErrEmpty)
}

func TestFullUntilReleased(t *testing.T) {
	e := newEnds(t, 256)
	for serial := range 4 {
		e.put(t, pattern(serial, 56))
	}
	e.w.Publish()
	record, err := e.r.Next()
	require.NoError(t, err)
	_, err = e.w.Reserve(0)
	require.ErrorIs(t, err, ErrFull, "reading frees nothing")
	assert.Equal(t, pattern(0, 56), record)

	e.r.Release()
	_, err = e.w.Reserve(57)
	require.ErrorIs(t, err, ErrFull, "one frame is free, and this takes two")
	e.put(t, pattern(4, 56))
}

func TestTooLarge(t *testing.T) {
	e := newEnds(t, 1024)
	require.Equal(t, 504, e.w.MaxRecord())
	for _, size := range []int{505, 1024, math.MaxInt, -1} {
		_, err := e.w.Reserve(size)
		assert.ErrorIs(t, err, ErrTooLarge)
		assert.ErrorContains(t, err, "the limit is 504")
	}
	e.pass(t, pattern(0, 504))
}

func TestCursorsOverflow(t *testing.T) {
	e := newEnds(t, 256)
	const start = math.MaxUint64 - 191
	e.w.reserved, e.w.published, e.w.seenHead, e.r.read, e.r.seenTail = start, start, start, start, start
	e.w.Publish()
	e.r.Release()
	for serial := range 20 {
		e.pass(t, pattern(serial, 120))
	}
	assert.Less(t, e.w.tail.load(), uint64(1<<20))
}

func TestBadMemory(t *testing.T) {
	good := Split(make([]byte, Size(128)))
	for name, c := range map[string]struct {
		memory Memory
		want   string
	}{
		"short buffer":       {Split(make([]byte, 255)), "0 bytes"},
		"small data":         {Split(make([]byte, Size(64))), "64 bytes"},
		"not a power of two": {Split(make([]byte, Size(192))), "192 bytes"},
		"no tail":            {Memory{Data: good.Data, Head: good.Head}, "cursors"},
		"long head":          {Memory{Data: good.Data, Tail: good.Tail, Head: make([]byte, 16)}, "cursors"},
		"unaligned":          {Split(make([]byte, Size(128)+1)[1:]), "aligned to 8"},
	} {
		_, err := NewWriter(c.memory)
		assert.ErrorContains(t, err, c.want, name)
		_, err = NewReader(c.memory)
		assert.ErrorContains(t, err, c.want, name)
	}
}

func TestGoldenBytes(t *testing.T) {
	e := newEnds(t, 256)
	e.pass(t, nil)
	e.pass(t, []byte("hello"))
	e.pass(t, []byte{0xAA})
	e.put(t, bytes.Repeat([]byte{0xBB}, 57)) // two frames, with one left before the end
	e.w.Publish()

	frame := func(digits string, sizeBytes int) string {
		return digits + strings.Repeat("0", 2*sizeBytes-len(digits))
	}
	assert.Equal(t, "8001000000000000", hex.EncodeToString(e.Tail))
	assert.Equal(t, "c000000000000000", hex.EncodeToString(e.Head))
	assert.Equal(t,
		frame("3900000000000000"+strings.Repeat("bb", 57)+"00000000000000"+"68656c6c6f", 128)+ // over the old "hello"
			frame("0100000000000000aa", 64)+
			frame("ffffffff00000000", 64),
		hex.EncodeToString(e.Data))
}

func TestSplitLayout(t *testing.T) {
	buffer := make([]byte, Size(128))
	m := Split(buffer)
	assert.Len(t, buffer, 384)
	assert.Same(t, &buffer[0], &m.Tail[0])
	assert.Same(t, &buffer[128], &m.Head[0])
	assert.Same(t, &buffer[256], &m.Data[0])
}

func TestAgainstQueueModel(t *testing.T) {
	type entry struct {
		content, view []byte
		room          int // its frame, and any skip before it
	}
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		dataBytes := 128 << (seed % 6)
		e := newEnds(t, dataBytes)
		var reserved, published, read []entry
		used, place := 0, 0
		for step := range 3000 {
			switch random.IntN(8) {
			case 0, 1, 2:
				size := random.IntN(e.w.MaxRecord()>>random.IntN(4) + 1)
				frame := (size + 8 + 63) / 64 * 64
				room := frame
				if place+frame > dataBytes {
					room += dataBytes - place
				}
				record, err := e.w.Reserve(size)
				if used+room > dataBytes {
					require.ErrorIs(t, err, ErrFull, "seed %d", seed)
					continue
				}
				require.NoError(t, err, "seed %d", seed)
				copy(record, pattern(step, size))
				reserved = append(reserved, entry{content: pattern(step, size), room: room})
				used, place = used+room, (place+room)%dataBytes
			case 3:
				e.w.Publish()
				published, reserved = append(published, reserved...), nil
			case 4, 5, 6:
				require.Equal(t, len(published) > 0, e.r.Ready(), "seed %d", seed)
				record, err := e.r.Next()
				if len(published) == 0 {
					require.ErrorIs(t, err, ErrEmpty, "seed %d", seed)
					continue
				}
				require.NoError(t, err, "seed %d", seed)
				published[0].view = record
				read, published = append(read, published[0]), published[1:]
			case 7:
				for _, old := range read {
					require.Equal(t, old.content, old.view, "seed %d", seed)
					used -= old.room
				}
				e.r.Release()
				read = nil
			}
		}
	}
}

func TestNoAllocation(t *testing.T) {
	e := newEnds(t, 256)
	records := 0
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		for _, err := e.w.Reserve(100); err == nil; _, err = e.w.Reserve(1) {
			e.w.Publish()
		}
		for _, err := e.r.Next(); err == nil; _, err = e.r.Next() {
			records++
		}
		e.r.Release()
	}))
	assert.Greater(t, records, 100)
}

func BenchmarkRecord(b *testing.B) {
	e := newEnds(b, 1<<16)
	b.ReportAllocs()
	for b.Loop() {
		_, _ = e.w.Reserve(100)
		e.w.Publish()
		_, _ = e.r.Next()
		e.r.Release()
	}
}
