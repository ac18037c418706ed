#include "go_asm.h"
#include "textflag.h"

#define SYS_clone 220
#define SYS_exit 93

// The child shares the stack, and so must not touch it.
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-32
	MOVD flags+0(FP), R0
	MOVD calls+8(FP), R12
	MOVD count+16(FP), R13
	MOVD ZR, R1
	MOVD ZR, R2
	MOVD ZR, R3
	MOVD ZR, R4
	MOVD $SYS_clone, R8
	SVC
	CBZ R0, next
	MOVD R0, ret+24(FP)
	RET

next:
	CBZ R13, exit
	SUB $1, R13
	MOVD call_number(R12), R8
	MOVD (call_args+0)(R12), R0
	MOVD (call_args+8)(R12), R1
	MOVD (call_args+16)(R12), R2
	MOVD (call_args+24)(R12), R3
	MOVD (call_args+32)(R12), R4
	SVC
	MOVD R0, call_result(R12)
	MOVD call_tolerated(R12), R1
	ADD $call__size, R12
	CMP $0, R0
	BGE next
	CMP R0, R1
	BEQ next

exit:
	MOVD ZR, R0
	MOVD $SYS_exit, R8
	SVC
	B exit
