//go:build !purego

#include "textflag.h"

// func swapVector(dst, src []byte, width int)
TEXT ·swapVector(SB), NOSPLIT, $0-56
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	MOVD width+48(FP), R3

	// Byte i of the result is byte i^(width-1) of the source.
	SUB   $1, R3
	VDUP  R3, V4.B16
	VMOVQ $0x0706050403020100, $0x0f0e0d0c0b0a0908, V5
	VEOR  V5.B16, V4.B16, V4.B16

	LSR $6, R2, R3
	CBZ R3, rest

loop64:
	VLD1.P 64(R1), [V0.B16, V1.B16, V2.B16, V3.B16]
	VTBL   V4.B16, [V0.B16], V0.B16
	VTBL   V4.B16, [V1.B16], V1.B16
	VTBL   V4.B16, [V2.B16], V2.B16
	VTBL   V4.B16, [V3.B16], V3.B16
	VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(R0)
	SUB    $1, R3
	CBNZ   R3, loop64

rest:
	// Bit 5 of the length says whether 32 bytes remain.
	TBZ  $5, R2, done
	VLD1 (R1), [V0.B16, V1.B16]
	VTBL V4.B16, [V0.B16], V0.B16
	VTBL V4.B16, [V1.B16], V1.B16
	VST1 [V0.B16, V1.B16], (R0)

done:
	RET
