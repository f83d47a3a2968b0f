package ringbuf

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var le = binary.LittleEndian

func TestCorruptWriter(t *testing.T) {
	for name, c := range map[string]struct {
		read, tail uint64
		length     uint32
	}{
		"tail too far ahead":         {64, 64 + 512 + 64, 0},
		"tail behind":                {128, 64, 0},
		"tail unaligned":             {0, 65, 0},
		"tail huge":                  {0, math.MaxUint64 - 63, 0},
		"length above the limit":     {0, 512, 249},
		"length huge":                {0, 512, skipMark - 1},
		"length past the tail":       {0, 64, 57},
		"length past the data":       {448, 448 + 128, 57},
		"skip past the tail":         {64, 128, skipMark},
		"skip with nothing after":    {448, 512, skipMark},
		"skip from the data's start": {0, 512, skipMark},
	} {
		e := newEnds(t, 512)
		for range c.read / frameAlign {
			e.pass(t, nil)
		}
		le.PutUint32(e.Data[c.read:], c.length)
		le.PutUint64(e.Tail, c.tail)
		for range 2 {
			assert.True(t, e.r.Ready(), name)
			_, err := e.r.Next()
			assert.ErrorIs(t, err, ErrCorrupt, name)
		}
	}
}

func TestCorruptReader(t *testing.T) {
	for name, head := range map[string]uint64{
		"behind":             192,
		"unaligned":          257,
		"past the published": 448,
		"past the reserved":  576,
		"huge":               math.MaxUint64 - 63,
	} {
		e := newEnds(t, 256)
		for range 4 {
			e.pass(t, nil)
		}
		e.put(t, pattern(0, 120))
		e.w.Publish() // up to 384
		e.put(t, pattern(1, 120))
		le.PutUint64(e.Head, head)
		_, err := e.w.Reserve(0)
		assert.ErrorIs(t, err, ErrCorrupt, name)
	}
}

func TestRandomDamageStaysInsideTheRing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	corrupt := 0
	for range 1000 {
		e := newEnds(t, 512)
		for range 40 {
			var record []byte
			var err error
			switch random.IntN(12) {
			case 0:
				le.PutUint64([][]byte{e.Tail, e.Head}[random.IntN(2)], e.r.read+32*random.Uint64N(40)-256)
			case 1:
				le.PutUint32(e.Data[64*random.IntN(8):], []uint32{skipMark, random.Uint32(), random.Uint32N(300)}[random.IntN(3)])
			case 2, 3, 4, 5, 6:
				record, err = e.w.Reserve(random.IntN(249))
				e.w.Publish()
			default:
				record, err = e.r.Next()
				e.r.Release()
			}
			if errors.Is(err, ErrCorrupt) {
				corrupt++
			}
			require.True(t, cap(record) <= e.w.MaxRecord())
		}
	}
	assert.Positive(t, corrupt)
}
