//go:build !purego

#include "textflag.h"

DATA  byteIndexes<>+0(SB)/8, $0x0706050403020100
DATA  byteIndexes<>+8(SB)/8, $0x0f0e0d0c0b0a0908
GLOBL byteIndexes<>(SB), RODATA|NOPTR, $16

// func swapVector(dst, src []byte, width int)
TEXT ·swapVector(SB), NOSPLIT, $0-56
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	MOVQ width+48(FP), AX

	// Byte i of the result is byte i^(width-1) of the source.
	DECQ           AX
	VMOVQ          AX, X4
	VPBROADCASTB   X4, Y4
	VBROADCASTI128 byteIndexes<>(SB), Y5
	VPXOR          Y5, Y4, Y4

	CMPQ CX, $128
	JB   rest

loop128:
	VMOVDQU (SI), Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU 64(SI), Y2
	VMOVDQU 96(SI), Y3
	VPSHUFB Y4, Y0, Y0
	VPSHUFB Y4, Y1, Y1
	VPSHUFB Y4, Y2, Y2
	VPSHUFB Y4, Y3, Y3
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	VMOVDQU Y2, 64(DI)
	VMOVDQU Y3, 96(DI)
	ADDQ    $128, SI
	ADDQ    $128, DI
	SUBQ    $128, CX
	CMPQ    CX, $128
	JAE     loop128

rest:
	CMPQ    CX, $32
	JB      done
	VMOVDQU (SI), Y0
	VPSHUFB Y4, Y0, Y0
	VMOVDQU Y0, (DI)
	ADDQ    $32, SI
	ADDQ    $32, DI
	SUBQ    $32, CX
	JMP     rest

done:
	VZEROUPPER
	RET
