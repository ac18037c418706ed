#include "go_asm.h"
#include "textflag.h"

#define SYS_clone 56
#define SYS_exit 60

// The child shares the stack, and so must not touch it.
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ flags+0(FP), DI
	MOVQ calls+8(FP), R12
	MOVQ count+16(FP), R13
	XORL SI, SI
	XORL DX, DX
	XORL R10, R10
	XORL R8, R8
	MOVL $SYS_clone, AX
	SYSCALL
	TESTQ AX, AX
	JEQ next
	MOVQ AX, ret+24(FP)
	RET

next:
	DECQ R13
	JLT exit
	MOVQ call_number(R12), AX
	MOVQ (call_args+0)(R12), DI
	MOVQ (call_args+8)(R12), SI
	MOVQ (call_args+16)(R12), DX
	MOVQ (call_args+24)(R12), R10
	MOVQ (call_args+32)(R12), R8
	SYSCALL
	MOVQ AX, call_result(R12)
	MOVQ call_tolerated(R12), DX
	ADDQ $call__size, R12
	TESTQ AX, AX
	JGE next
	CMPQ AX, DX
	JEQ next

exit:
	XORL DI, DI
	MOVL $SYS_exit, AX
	SYSCALL
	JMP exit
