// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Registers and system call numbers. */
#pragma once

#include "kernel.h"

#ifdef __TARGET_ARCH_x86

enum {
	NR_MMAP = 9, NR_MUNMAP = 11, NR_BRK = 12, NR_MREMAP = 25, NR_MSYNC = 26, NR_MADVISE = 28,
	NR_SHMAT = 30, NR_CLONE = 56, NR_FORK = 57, NR_SHMDT = 67, NR_MLOCK = 149, NR_MLOCKALL = 151,
	NR_EXIT_GROUP = 231, NR_BPF = 321, NR_MLOCK2 = 325, NR_MPROTECT = 10, NR_PKEY_MPROTECT = 329,
};

#define REG_IP ip
#define REG_FP bp
#define REG_FIRST di
#define REG_RESULT ax
#define REG_SYSCALL orig_ax
#define LINK_REGISTER(r) 0
#define SYSCALL_ARGS(r) { DIRECT(r, di), DIRECT(r, si), DIRECT(r, dx), DIRECT(r, r10), DIRECT(r, r8), DIRECT(r, r9) }
#define KPROBE_ARGS(r) (r)->di, (r)->si, (r)->dx, (r)->cx
#define KPROBE_RESULT(r) ((r)->ax)
#define PERF_CONTEXT_REGS 21
#define PERF_CONTEXT_IP 16
#define PERF_CONTEXT_SP 19
#define REG_GOROUTINE r14
#define THREAD_POINTER thread.fsbase
struct task_struct___tls { struct { unsigned long fsbase; } thread; } __attribute__((preserve_access_index));

#else

enum {
	NR_SHMAT = 196, NR_SHMDT = 197, NR_BRK = 214, NR_MUNMAP = 215, NR_MREMAP = 216, NR_CLONE = 220,
	NR_MMAP = 222, NR_MSYNC = 227, NR_MLOCK = 228, NR_MLOCKALL = 230, NR_MADVISE = 233, NR_MLOCK2 = 284,
	NR_EXIT_GROUP = 94, NR_BPF = 280, NR_MPROTECT = 226, NR_PKEY_MPROTECT = 288,
};

#define REG_IP pc
#define REG_FP regs[29]
#define REG_FIRST regs[0]
#define REG_RESULT regs[0]
#define REG_SYSCALL syscallno
#define LINK_REGISTER(r) DIRECT(r, regs[30])
#define SYSCALL_ARGS(r) \
	{ DIRECT(r, regs[0]), DIRECT(r, regs[1]), DIRECT(r, regs[2]), DIRECT(r, regs[3]), DIRECT(r, regs[4]), DIRECT(r, regs[5]) }
#define KPROBE_ARGS(r) (r)->regs[0], (r)->regs[1], (r)->regs[2], (r)->regs[3]
#define KPROBE_RESULT(r) ((r)->regs[0])
#define PERF_CONTEXT_REGS 34
#define PERF_CONTEXT_IP 32
#define PERF_CONTEXT_SP 31
#define REG_GOROUTINE regs[28]
#define THREAD_POINTER thread.uw.tp_value
struct task_struct___tls { struct { struct { unsigned long tp_value; } uw; } thread; } __attribute__((preserve_access_index));

#endif

enum { NR_CLONE3 = 435, NR_PROCESS_MADVISE = 440 };

/* struct bpf_perf_event_data of uapi/linux/bpf_perf_event.h. */
struct perf_context {
	u64 regs[PERF_CONTEXT_REGS];
	u64 sample_period;
	u64 address;
};

/* Where a leaf function, such as memmove or a system call's stub, will return to. */
static __always_inline u64 leaf_caller(struct pt_regs *regs)
{
#ifdef __TARGET_ARCH_x86
	return user_word(DIRECT(regs, sp));
#else
	return LINK_REGISTER(regs) & ((1ULL << 48) - 1);
#endif
}
