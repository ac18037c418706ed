// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What another thread is doing. Nothing here takes a lock, which that thread might hold for ever. */
#pragma once

#include "paging.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct task_struct___state {
	unsigned int __state;
	unsigned long jobctl;
#ifdef __TARGET_ARCH_x86
	struct { unsigned long sp; } thread;
#define SAVED_SP thread.sp
#else
	struct { struct { unsigned long sp; } cpu_context; } thread;
#define SAVED_SP thread.cpu_context.sp
#endif
};

/* Up to Linux 5.13. */
struct task_struct___old_state { long state; };

struct signal_struct___threads { struct list_head thread_head; };
struct task_struct___signals {
	struct list_head thread_node;
	struct { unsigned long sig[1]; } blocked;
	struct { struct { unsigned long sig[1]; } signal; } pending;
	unsigned long sas_ss_sp, sas_ss_size;
};

struct vm_area_struct___owner { struct mm_struct *vm_mm; unsigned long vm_start, vm_end, vm_pgoff; };
struct vm_fault { struct vm_area_struct *vma; unsigned long pgoff, address; };

#pragma clang attribute pop

#define TASK_ASLEEP 0x3	/* interruptible or not */
#define TASK_HALTED (0x4 | 0x8 | 0x8000)	/* stopped, traced or frozen */
#define JOBCTL_TRAP_FREEZE (1UL << 23)
#define PF_FROZEN 0x10000

/* How far below a thread's saved registers the frames of its fault may lie. */
#define FAULT_FRAME_WORDS 256

static __always_inline u32 state_of(struct task_struct *task)
{
	struct task_struct___old_state *old = (void *)task;

	if (bpf_core_field_exists(old->state))
		return BPF_CORE_READ(old, state);
	return BPF_CORE_READ((struct task_struct___state *)task, __state);
}

/* Stopped by a signal or a debugger, or in a frozen cgroup. Each takes a thread out of its fault. */
static __always_inline bool is_halted(struct task_struct *task)
{
	return state_of(task) & TASK_HALTED || BPF_CORE_READ(task, flags) & PF_FROZEN ||
	       BPF_CORE_READ((struct task_struct___state *)task, jobctl) & JOBCTL_TRAP_FREEZE;
}

/* The registers with which a thread entered the kernel. They lie at the same place on every kernel stack. */
static __always_inline struct pt_regs *regs_of(struct task_struct *task)
{
	return BPF_CORE_READ(task, stack) + (scalar((u64)user_regs()) - (u64)BPF_CORE_READ(current(), stack));
}

static __always_inline bool in_system_call(struct pt_regs *regs)
{
	return (s32)BPF_CORE_READ(regs, REG_SYSCALL) != -1;
}

/* The page of the struct vm_fault at a place, or 0 if what lies there is not one of this address space. */
__noinline u64 fault_page_at(u64 place, u64 mm)
{
	struct vm_fault *fault = (void *)place;
	struct vm_area_struct___owner *vma = (void *)BPF_CORE_READ(fault, vma);
	u64 address, start;

	if ((s64)vma >= 0 || (u64)BPF_CORE_READ(vma, vm_mm) != mm)
		return 0;
	address = BPF_CORE_READ(fault, address);
	start = BPF_CORE_READ(vma, vm_start);
	if (address < start || address >= BPF_CORE_READ(vma, vm_end) ||
	    BPF_CORE_READ(fault, pgoff) != BPF_CORE_READ(vma, vm_pgoff) + ((address - start) >> page_shift))
		return 0;
	return address;
}

/*
 * The page that a sleeping thread waits for, or 0. The kernel keeps it only in a struct vm_fault on
 * that thread's stack. The frames of a system call may hold one that is left from an earlier fault.
 */
__noinline u64 awaited_page(u64 address_of_task)
{
	struct task_struct *task = (void *)address_of_task;
	u64 place = (u64)regs_of(task), mm = (u64)BPF_CORE_READ(task, mm), page = 0;
	u64 bottom = BPF_CORE_READ((struct task_struct___state *)task, SAVED_SP);

	for (u32 i = 0; i < FAULT_FRAME_WORDS && !page && place > bottom; i++)
		page = fault_page_at(place -= 8, mm);
	return page;
}

/* A word of another address space, or 0 if its page is not in memory. */
__noinline u64 resident_word(u64 table, u64 address)
{
	u64 entry = walk_table(table, address, false);

	if (!(entry & 1) || entry & shared.paging.special)
		return 0;
	return kernel_word(shared.paging.direct_map + (entry & shared.paging.frame_mask) + (address & ((1ULL << page_shift) - 8)));
}
