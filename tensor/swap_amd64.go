//go:build !purego

package tensor

import "golang.org/x/sys/cpu"

var hasVector = cpu.X86.HasAVX2

// swapVector is [Swap] in AVX2, for a length that is a multiple of vectorBytes.
//
//go:noescape
func swapVector(dst, src []byte, width int)
