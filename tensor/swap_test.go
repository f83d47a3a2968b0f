package tensor

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	swapWidths = []int{2, 4, 8}
	// Swap itself runs the assembly where there is any.
	swappers = map[string]func(dst, src []byte, width int){"Swap": Swap, "portable": swapPortable}
)

// randomBytes returns the same bytes on every run.
func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func swapNaive(dst, src []byte, width int) {
	copy(dst, src)
	for element := range slices.Chunk(dst, width) {
		slices.Reverse(element)
	}
}

// checkSwap swaps size bytes of noise in place and out of place. It compares
// whole buffers, so that the bytes on both sides of the range act as guards.
func checkSwap(t *testing.T, noise []byte, dstStart, srcStart, size, width int) {
	t.Helper()
	guards := bytes.Repeat([]byte{0xa5}, len(noise))
	wantApart, wantInPlace := slices.Clone(guards), slices.Clone(noise)
	swapNaive(wantApart[dstStart:][:size], noise[srcStart:][:size], width)
	copy(wantInPlace[srcStart:], wantApart[dstStart:][:size])

	for name, swap := range swappers {
		check := func(what string, want, got []byte) {
			if !bytes.Equal(want, got) {
				require.Failf(t, what, "%s, width %d, %d bytes from offset %d to %d", name, width, size, srcStart, dstStart)
			}
		}
		dst, src := slices.Clone(guards), slices.Clone(noise)
		swap(dst[dstStart:][:size], src[srcStart:][:size], width)
		check("wrong result out of place", wantApart, dst)
		check("source changed", noise, src)
		swap(src[srcStart:][:size], src[srcStart:][:size], width)
		check("wrong result in place", wantInPlace, src)
	}
}

func TestSwapKnownBytes(t *testing.T) {
	for width, want := range map[int]string{2: "badcfehg", 4: "dcbahgfe", 8: "hgfedcba"} {
		got := make([]byte, 8)
		Swap(got, []byte("abcdefgh"), width)
		assert.Equal(t, want, string(got))
	}
}

func TestSwapEverySmallLengthAndAlignment(t *testing.T) {
	const maxBytes, guardBytes = 416, 64
	noise := randomBytes(maxBytes + 3*guardBytes)
	for _, width := range swapWidths {
		for size := 0; size <= maxBytes; size += width {
			for offset := range vectorBytes {
				checkSwap(t, noise, guardBytes+offset, guardBytes+(offset*5+size/width)%vectorBytes, size, width)
			}
		}
	}
}

func TestSwapAcrossChunks(t *testing.T) {
	noise := randomBytes(2*swapChunkBytes + 512)
	for _, width := range swapWidths {
		for _, size := range []int{swapChunkBytes - width, swapChunkBytes, swapChunkBytes + width, 2*swapChunkBytes + 168} {
			checkSwap(t, noise, 67, 129, size, width)
		}
	}
}

func TestSwapPanicsOnMisuse(t *testing.T) {
	data := make([]byte, 32)
	for _, width := range []int{-2, 0, 1, 3, 16} {
		assert.PanicsWithValue(t, fmt.Sprintf("tensor.Swap: width is %d, not 2, 4 or 8", width),
			func() { Swap(data, data, width) })
	}
	assert.PanicsWithValue(t, "tensor.Swap: dst has 8 bytes and src has 16", func() { Swap(data[:8], data[16:], 4) })
	assert.PanicsWithValue(t, "tensor.Swap: dst has 16 bytes and src has 8", func() { Swap(data[16:], data[:8], 4) })
	assert.PanicsWithValue(t, "tensor.Swap: length 6 is not a multiple of width 4", func() { Swap(data[:6], data[:6], 4) })
	assert.PanicsWithValue(t, "tensor.Swap: dst and src overlap in part", func() { Swap(data[:16], data[15:31], 4) })
	assert.PanicsWithValue(t, "tensor.Swap: dst and src overlap in part", func() { Swap(data[15:31], data[:16], 4) })

	assert.NotPanics(t, func() { Swap(data[:16], data[16:], 4) }, "neighbours are disjoint")
	assert.NotPanics(t, func() { Swap(data[16:], data[:16], 4) }, "neighbours are disjoint")
	assert.NotPanics(t, func() { Swap(nil, nil, 4) })
}

func BenchmarkSwap(b *testing.B) {
	for _, size := range []int{64, 4 << 10, 4 << 20} {
		dst, src := randomBytes(size), randomBytes(size)
		run := func(name string, work func()) {
			b.Run(fmt.Sprintf("bytes=%d/%s", size, name), func(b *testing.B) {
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					work()
				}
			})
		}
		run("copy", func() { copy(dst, src) })
		for _, width := range swapWidths {
			run(fmt.Sprintf("width=%d/apart", width), func() { Swap(dst, src, width) })
			run(fmt.Sprintf("width=%d/in-place", width), func() { Swap(dst, dst, width) })
			run(fmt.Sprintf("width=%d/portable", width), func() { swapPortable(dst, src, width) })
		}
	}
}
