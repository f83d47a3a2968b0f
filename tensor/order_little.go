//go:build !(s390x || ppc64 || mips64 || mips)

package tensor

// NativeOrder is the byte order of this host.
const NativeOrder = LittleEndian
