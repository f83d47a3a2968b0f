package tensor

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// halfFormat lets one test serve both 16-bit formats.
type halfFormat struct {
	name         string
	fractionBits int
	bias         int
	narrow       func(float32) uint16
	widen        func(uint16) float32
}

func forEachHalfFormat(t *testing.T, test func(*testing.T, halfFormat)) {
	for _, format := range []halfFormat{
		{
			"fp16", 10, 15,
			func(f float32) uint16 { return uint16(NewFloat16(f)) },
			func(h uint16) float32 { return Float16(h).Float32() },
		},
		{
			"bf16", 7, 127,
			func(f float32) uint16 { return uint16(NewBFloat16(f)) },
			func(h uint16) float32 { return BFloat16(h).Float32() },
		},
	} {
		t.Run(format.name, func(t *testing.T) { test(t, format) })
	}
}

func (f halfFormat) infinity() uint16 { return 0x7fff >> f.fractionBits << f.fractionBits }

func (f halfFormat) quietBit() uint16 { return 1 << (f.fractionBits - 1) }

// value follows IEEE 754's definition. It reads infinity as the next power of two.
func (f halfFormat) value(magnitude uint16) float64 {
	exponent, significand := int(magnitude>>f.fractionBits), magnitude%(1<<f.fractionBits)
	if exponent > 0 {
		significand += 1 << f.fractionBits
	}
	return math.Ldexp(float64(significand), max(exponent, 1)-f.bias-f.fractionBits)
}

func (f halfFormat) checkNarrow(t *testing.T, value float32, want uint16) {
	if got := f.narrow(value); got != want {
		require.Failf(t, "wrong rounding", "%#08x became %#04x, not %#04x", math.Float32bits(value), got, want)
	}
}

func TestHalfEveryValueWidensExactlyAndComesBack(t *testing.T) {
	forEachHalfFormat(t, func(t *testing.T, format halfFormat) {
		for i := range 1 << 16 {
			half, magnitude := uint16(i), uint16(i)&0x7fff
			want, back := format.value(magnitude), half
			if magnitude == format.infinity() {
				want = math.Inf(1)
			} else if magnitude > format.infinity() {
				want, back = math.NaN(), half|format.quietBit()
			}
			got := format.widen(half)
			sameMagnitude := math.Abs(float64(got)) == want || math.IsNaN(want) && math.IsNaN(float64(got))
			if !sameMagnitude || uint16(math.Float32bits(got)>>31) != half>>15 {
				require.Failf(t, "wrong value", "%#04x became %g, want magnitude %g", half, got, want)
			}
			format.checkNarrow(t, got, back)
		}
	})
}

func TestHalfEveryTieRoundsToEven(t *testing.T) {
	forEachHalfFormat(t, func(t *testing.T, format halfFormat) {
		for low := range format.infinity() {
			tie := math.Float32bits(float32((format.value(low) + format.value(low+1)) / 2))
			for sign := range uint16(2) {
				tie, low := uint32(sign)<<31|tie, sign<<15|low
				format.checkNarrow(t, math.Float32frombits(tie-1), low)
				format.checkNarrow(t, math.Float32frombits(tie), low+low%2)
				format.checkNarrow(t, math.Float32frombits(tie+1), low+1)
			}
		}
	})
}

func TestHalfNaNWithOnlyLowPayloadStaysNaN(t *testing.T) {
	forEachHalfFormat(t, func(t *testing.T, format halfFormat) {
		assert.Equal(t, format.infinity()|format.quietBit(), format.narrow(math.Float32frombits(0x7f800001)))
		assert.Equal(t, 0x8000|format.infinity()|format.quietBit(), format.narrow(math.Float32frombits(0xff800001)))
		assert.Equal(t, uint16(0xffff), format.narrow(math.Float32frombits(0xffffffff)))
	})
}

// Rounding depends on a float32's upper 20 bits, and on whether the rest are
// zero. The fixtures hold checksums of NumPy's results for every such case.
func TestHalfRoundsAsNumPyDoes(t *testing.T) {
	forEachHalfFormat(t, func(t *testing.T, format halfFormat) {
		sums, err := View[uint32](readFixture(t, "rounding_"+format.name).ConvertOrder(NativeOrder))
		require.NoError(t, err)
		require.Len(t, sums, 2*255)
		var rounded []byte
		for i, want := range sums {
			sign, exponent := uint32(i/255), uint32(i%255)
			rounded = rounded[:0]
			for upper := range uint32(1 << 11) {
				for _, lower := range [...]uint32{0, 1, 0xfff} {
					value := math.Float32frombits(sign<<31 | exponent<<23 | upper<<12 | lower)
					rounded = binary.LittleEndian.AppendUint16(rounded, format.narrow(value))
				}
			}
			require.Equal(t, want, crc32.ChecksumIEEE(rounded), "sign %d, exponent %d", sign, exponent)
		}
	})
}
