#include "go_asm.h"
#include "textflag.h"

#define SYS_rt_sigaction 134
#define SYS_rt_sigprocmask 135
#define SYS_getrlimit 163
#define RLIMIT_NOFILE 7

TEXT ·start(SB), NOSPLIT|NOFRAME, $0-0
	BL ·save(SB)
	B _rt0_arm64_linux(SB)

TEXT ·save(SB), NOSPLIT|NOFRAME, $0-0
	MOVD $·Original(SB), R9
	ADD $State_Actions, R9, R2
	MOVD ZR, R10
	MOVD ZR, R1
	MOVD $8, R3

next:
	ADD $1, R10
	ADD $Action__size, R2
	MOVD R10, R0
	MOVD $SYS_rt_sigaction, R8
	SVC
	CMP $const_LastSignal, R10
	BNE next

	MOVD ZR, R0
	ADD $State_Blocked, R9, R2
	MOVD $SYS_rt_sigprocmask, R8
	SVC

	MOVD $RLIMIT_NOFILE, R0
	ADD $State_FileLimit, R9, R1
	MOVD $SYS_getrlimit, R8
	SVC
	RET
