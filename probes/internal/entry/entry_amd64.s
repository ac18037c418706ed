#include "go_asm.h"
#include "textflag.h"

#define SYS_rt_sigaction 13
#define SYS_rt_sigprocmask 14
#define SYS_getrlimit 97
#define RLIMIT_NOFILE 7

TEXT ·start(SB), NOSPLIT|NOFRAME, $0-0
	CALL ·save(SB)
	JMP _rt0_amd64_linux(SB)

TEXT ·save(SB), NOSPLIT|NOFRAME, $0-0
	LEAQ ·Original(SB), R8
	LEAQ State_Actions(R8), DX
	XORL DI, DI
	XORL SI, SI
	MOVL $8, R10

next:
	INCL DI
	ADDQ $Action__size, DX
	MOVL $SYS_rt_sigaction, AX
	SYSCALL
	CMPL DI, $const_LastSignal
	JNE next

	XORL DI, DI
	LEAQ State_Blocked(R8), DX
	MOVL $SYS_rt_sigprocmask, AX
	SYSCALL

	MOVL $RLIMIT_NOFILE, DI
	LEAQ State_FileLimit(R8), SI
	MOVL $SYS_getrlimit, AX
	SYSCALL
	RET
