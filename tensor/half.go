package tensor

// Float16 holds the bits of an FP16 element.
type Float16 uint16

// BFloat16 holds the bits of a BF16 element.
type BFloat16 uint16
