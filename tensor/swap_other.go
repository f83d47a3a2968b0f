//go:build purego || !(amd64 || arm64)

package tensor

const hasVector = false

func swapVector(dst, src []byte, width int) { swapPortable(dst, src, width) }
