package tensor

import "math"

// Float16 holds the bits of an FP16 element.
type Float16 uint16

// BFloat16 holds the bits of a BF16 element.
type BFloat16 uint16

// Bit patterns and fields of the three formats.
const (
	fp32Sign         = 1 << 31
	fp32Infinity     = 0x7f800000
	fp32FractionBits = 23
	fp32ImplicitOne  = 1 << fp32FractionBits

	fp16Sign      = 1 << 15
	fp16Infinity  = 0x7c00
	fp16QuietNaN  = 0x7e00
	fp16MinNormal = 0x0400
	fp16Fraction  = fp16MinNormal - 1
	// fp16Shift is how many more fraction bits FP32 has.
	fp16Shift = 13
	// fp16Rebias is the difference of the exponent biases, in FP32's place.
	fp16Rebias = (127 - 15) << fp32FractionBits

	bf16QuietNaN = 0x7fc0
)

// NewFloat16 returns the FP16 value nearest to f, ties to even. A magnitude of
// 65520 or more becomes an infinity. A NaN becomes a quiet NaN that keeps its
// sign and the leading bits of its payload.
func NewFloat16(f float32) Float16 {
	bits := math.Float32bits(f)
	sign, magnitude := bits>>16&fp16Sign, bits&^fp32Sign
	var half uint32
	switch {
	case magnitude > fp32Infinity:
		half = fp16QuietNaN | magnitude>>fp16Shift&fp16Fraction
	case magnitude >= fp16Rebias+fp16MinNormal<<fp16Shift:
		// A fraction that rounds up to 2 carries into the exponent.
		half = min(shiftToEven(magnitude-fp16Rebias, fp16Shift), fp16Infinity)
	case magnitude > math.Float32bits(0x1p-25):
		// A subnormal counts units of 2^-24, and the significand units of
		// 2^(exponent-150).
		exponent, significand := magnitude>>fp32FractionBits, fp32ImplicitOne|magnitude%fp32ImplicitOne
		half = shiftToEven(significand, 150-24-exponent)
	}
	return Float16(sign | half)
}

// Float32 returns h's value, which a float32 always holds exactly.
func (h Float16) Float32() float32 {
	sign, magnitude := uint32(h&fp16Sign)<<16, uint32(h&^fp16Sign)
	switch {
	case magnitude >= fp16Infinity:
		magnitude = fp32Infinity | magnitude<<fp16Shift
	case magnitude >= fp16MinNormal:
		magnitude = fp16Rebias + magnitude<<fp16Shift
	default:
		magnitude = math.Float32bits(float32(magnitude) * 0x1p-24)
	}
	return math.Float32frombits(sign | magnitude)
}

// NewBFloat16 returns the BF16 value nearest to f, ties to even. A magnitude
// that rounds beyond the largest BF16 becomes an infinity. A NaN becomes a
// quiet NaN that keeps its sign and the leading bits of its payload.
func NewBFloat16(f float32) BFloat16 {
	bits := math.Float32bits(f)
	if bits&^fp32Sign > fp32Infinity {
		return BFloat16(bits>>16) | bf16QuietNaN
	}
	return BFloat16(shiftToEven(bits, 16))
}

// Float32 returns h's value, which a float32 always holds exactly.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }

// shiftToEven returns value/2^shift, rounded to nearest with ties to even.
func shiftToEven(value, shift uint32) uint32 {
	belowHalf, odd := uint32(1)<<(shift-1)-1, value>>shift&1
	return (value + belowHalf + odd) >> shift
}
