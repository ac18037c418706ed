// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Faults that do not end. User space has the threads looked at, so a fault that is fast pays nothing. */
#pragma once

#include "faults.h"
#include "peak.h"
#include "tasks.h"

/* A thread that runs is taken to wait only when its fault has lasted so long. */
#define SLOW 1000000ULL

/* A thread is in a fault now. Its stack follows. */
struct wait_record {
	struct head head;
	u64 address;
	u64 began;	/* 0 if that was not seen; address is then the start of the page */
	u64 completed;	/* the thread's count of faults that have ended */
	bool uncounted;	/* it began before the trace */
	u8 away_for;	/* the enum share for which it is off the CPU, if that was seen */
};

/* Where a thread was when it began to end. Only a process in which one may be waiting sends these. */
struct thread_end_record {
	struct head head;
	u64 ip, sp, completed;
	u64 blocked;	/* its mask of signals */
	bool on_signal_stack;
};

static __always_inline void copy_stack_of(struct stack *stack, struct task_struct *task)
{
	struct pt_regs *regs = regs_of(task);
	u64 table = (u64)BPF_CORE_READ(task, mm, pgd), sp = BPF_CORE_READ(regs, sp), *words = (u64 *)(stack + 1);

	stack->ip = BPF_CORE_READ(regs, REG_IP);
	stack->sp = sp;
	stack->fp = BPF_CORE_READ(regs, REG_FP);
#ifdef __TARGET_ARCH_x86
	stack->lr = 0;
#else
	stack->lr = BPF_CORE_READ(regs, regs[30]);
#endif
	stack->first = BPF_CORE_READ(regs, REG_FIRST);
	stack->known = stack->tgid = 0;
	BPF_CORE_READ_STR_INTO(&stack->comm, task, comm);
	for (u32 i = 0; i < SHALLOW / 8; i++)
		words[i] = resident_word(table, sp + 8 * i);
}

__noinline bool send_wait(u64 address_of_task, u64 address, u64 began, u64 completed, u32 away_for)
{
	struct task_struct *task = (void *)address_of_task;
	u32 pid = visible_pid(task), tid = visible_tid(task);
	struct wait_record *record = reserve(RECORD_WAIT, sizeof(*record), sizeof(struct stack) + SHALLOW, ROOM_CALLS);

	if (!fill_head((struct head *)record, pid, tid))
		return false;
	record->head.flags |= HEAD_HAS_STACK;
	record->address = address;
	record->began = began;
	record->completed = completed;
	record->away_for = away_for;
	record->uncounted = latency && !began;
	copy_stack_of((void *)(record + 1), task);
	/* The fault may have ended meanwhile, and then its own record came first. */
	if (fault_counter(task) != completed) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
		return false;
	}
	send(record);
	return true;
}

/* Sends a record if a thread is in a fault, and reports whether it did. */
__noinline bool look_at_thread(u64 key)
{
	struct task_struct *task = (void *)key;
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);
	u64 completed = fault_counter(task), page;
	bool asleep = state_of(task) & TASK_ASLEEP, in_call = in_system_call(regs_of(task));
	u32 away_for = thread && asleep && thread->delays.left ? thread->delays.away_for : SHARE_NONE;
	struct pending fault = {};

	if (thread && thread->fault.completed == completed)
		fault = thread->fault;
	if (BPF_CORE_READ(task, flags) & PF_EXITING)
		return false;
	if (is_halted(task)) {
		if (thread && fault.detail)
			thread->fault.flags |= FAULT_HALTED;
		return false;
	}
	/* User code gets past a fault only by its end or by a signal, and both are seen. */
	if (fault.detail && !(fault.flags & (FAULT_IN_KERNEL | FAULT_HALTED)) && !in_call)
		return (asleep || bpf_ktime_get_ns() - fault.began > SLOW) && send_wait(key, fault.address, fault.began, completed, away_for);
	if (!asleep || (in_call && !(fault.flags & FAULT_IN_KERNEL && fault.detail)))
		return false;
	page = awaited_page(key);
	/* A fault of the kernel's may have failed with no sign but EFAULT. */
	if (in_call)
		return page >> page_shift == fault.address >> page_shift && page && send_wait(key, fault.address, fault.began, completed, away_for);
	return page && send_wait(key, page, 0, completed, SHARE_NONE);
}

/* Looks at some of the threads after the one at cursor, and leaves in word the one to go on after. */
static __always_inline enum outcome next_wait(struct process *process, struct task_struct *any, u64 cursor)
{
	struct signal_struct *signal = BPF_CORE_READ(any, signal);
	u64 head = (u64)signal + bpf_core_field_offset(struct signal_struct___threads, thread_head);

	cursor = cursor ?: head;
	for (u32 i = 0; i < 32; i++) {
		struct task_struct *task;

		shared.word = cursor = kernel_word(cursor);
		task = (void *)container(cursor, struct task_struct___signals, thread_node);
		if (cursor == head || BPF_CORE_READ(task, signal) != signal)
			return OUTCOME_NO;
		if (look_at_thread((u64)task)) {
			if (process)
				process->has_waits = true;
			return OUTCOME_DONE;
		}
	}
	return OUTCOME_AGAIN;
}

/* Whether the current thread is on its way out of a system call that its pending fault has made fail. */
static __always_inline bool failed_this_call(struct pending *fault)
{
	const s64 efault = 14;

	return (fault->flags & (FAULT_IN_KERNEL | FAULT_HALTED)) == FAULT_IN_KERNEL && fault->completed == fault_counter(current()) &&
	       (s64)BPF_CORE_READ(user_regs(), REG_RESULT) == -efault;
}

/*
 * Reports the fault that a signal has taken the current thread out of, if any. Its stack is still
 * the one that it faulted on. refused says that the fault itself raised the signal.
 */
__noinline int interrupt_fault(struct process *process, struct thread *thread, u32 signal, bool refused)
{
	if (!process || !thread || !thread->fault.detail)
		return 0;
	if (in_system_call(user_regs()) ? !failed_this_call(&thread->fault) : !is_unfinished(&thread->fault)) {
		flush_fault(process, thread);
		return 0;
	}
	thread->fault.signal = signal;
	if (refused)
		thread->fault.flags |= FAULT_REFUSED;
	report_attempt(process, thread);
	return 0;
}

/* Called where a thread may be about to end: by the exit hook, its siblings may have reported the exit already. */
__noinline int note_ending(struct process *process)
{
	struct task_struct___signals *task = (void *)current();
	struct pt_regs *regs = user_regs();
	struct thread_end_record *record;

	note_peak(process);
	if (!process || !process->has_waits)
		return 0;
	record = open_record(RECORD_THREAD_END, sizeof(*record), ROOM_ALL, process->pid, visible_tid(current()));
	if (!record)
		return 0;
	record->ip = BPF_CORE_READ(regs, REG_IP);
	record->sp = BPF_CORE_READ(regs, sp);
	record->completed = fault_counter(current());
	record->blocked = BPF_CORE_READ(task, blocked.sig[0]);
	record->on_signal_stack = record->sp - BPF_CORE_READ(task, sas_ss_sp) < BPF_CORE_READ(task, sas_ss_size);
	send(record);
	return 0;
}
