#include "textflag.h"

// func prefetchWrite(frame *byte, sizeBytes uint64)
TEXT ·prefetchWrite(SB), NOSPLIT, $0-16
	MOVQ frame+0(FP), AX
	MOVQ sizeBytes+8(FP), CX
line:
	BYTE $0x0F; BYTE $0x0D; BYTE $0x08 // PREFETCHW (AX)
	ADDQ $64, AX
	SUBQ $64, CX
	JGT  line
	RET

// func prefetchRead(frame *byte, sizeBytes uint64)
TEXT ·prefetchRead(SB), NOSPLIT, $0-16
	MOVQ frame+0(FP), AX
	MOVQ sizeBytes+8(FP), CX
line:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	SUBQ       $64, CX
	JGT        line
	RET
