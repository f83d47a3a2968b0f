//go:build !purego

package tensor

// hasVector is constant because Go requires NEON of every arm64 processor.
const hasVector = true

// swapVector is [Swap] in NEON, for a length that is a multiple of vectorBytes.
//
//go:noescape
func swapVector(dst, src []byte, width int)
