// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Page faults. The programs run on perf software events that only traced threads have: one as a
 * fault begins and, for its duration, one as it ends. A fault that fails has no end.
 */
#pragma once

#include "budget.h"
#include "delays.h"
#include "floods.h"
#include "frames.h"
#include "provider.h"

static __always_inline enum detail spend_budget(struct cpu *cpu)
{
	u32 spent = spend(&cpu->faults);

	return earns_stack(spent) ? DETAIL_STACK : spent <= BUDGET_RECORDS || every_fault ? DETAIL_SHORT : DETAIL_COUNT;
}

/* Whether the fault is lost, and not just tallied, if it gets no record. */
static __always_inline bool needs_record(struct pending *fault)
{
	return every_fault || fault->flags & FAULT_WANTED;
}

static __always_inline struct fault_record *reserve_fault(struct pending *fault, u32 tid)
{
	const u32 size = sizeof(struct fault_record);
	bool wanted = fault->flags & FAULT_WANTED;
	struct fault_record *record = NULL;

	if (fault->detail == DETAIL_STACK)
		record = reserve_with_stack(RECORD_FAULT, size, SHALLOW, wanted ? ROOM_WANTED_STACKS : ROOM_OTHER_STACKS, tid);
	return record ?: reserve(RECORD_FAULT, size, 0, needs_record(fault) ? ROOM_WANTED_FAULTS : ROOM_OTHER_FAULTS);
}

/*
 * Accounts for a fault, once: as a record, in the tally, or as lost. ended is 0 if it was not seen to end.
 * Returns 1 if it got no record.
 */
static __always_inline int account_for_fault(struct process *process, struct pending *fault, u32 tid, u64 ended)
{
	struct fault_record *record = NULL;

	if (fault->detail > DETAIL_COUNT)
		record = reserve_fault(fault, tid);
	if (!record) {
		__sync_fetch_and_add(needs_record(fault) ? &shared.lost_faults : &process->tally, 1);
		return 1;
	}
	record->head.pid = process->pid;
	record->head.tid = tid;
	record->head.time = fault->began;
	record->address = fault->address;
	record->before = fault->entry;
	record->flags = fault->flags;
	record->signal = fault->signal;
	if (fault->flags & FAULT_TIMED)
		record->duration = bpf_ktime_get_ns() - fault->began;
	if (ended) {
		record->flags |= FAULT_ENDED;
		record->duration = ended - fault->began;
		/* A page that was there may have been reused or copied, and one under a pin may be another. */
		record->after = fault->entry || near_pin(process, fault->address) ? page_entry(fault->address) : 0;
	}
	send(record);
	return 0;
}

/* For one that was not seen to end. */
__noinline int report_fault(struct process *process, struct pending *fault, u32 tid)
{
	return process && fault ? account_for_fault(process, fault, tid, 0) : 0;
}

/* Reports a fault that never ended. The stack is no longer the one that it happened on. */
static __always_inline void flush_fault(struct process *process, struct thread *thread)
{
	if (!thread->fault.detail)
		return;
	thread->fault.flags |= FAULT_FAILED;
	if (thread->fault.detail > DETAIL_SHORT)
		thread->fault.detail = DETAIL_SHORT;
	report_fault(process, &thread->fault, thread->tid);
	thread->fault.detail = DETAIL_NONE;
}

/* Whether the current thread has not got past its pending fault. One in the kernel may have failed unseen. */
static __always_inline bool is_unfinished(struct pending *fault)
{
	return !(fault->flags & (FAULT_IN_KERNEL | FAULT_HALTED)) && fault->completed == own_faults();
}

/* Reports a fault that the current thread has left and will try again, with its time and its stack. */
static __always_inline void report_attempt(struct process *process, struct thread *thread)
{
	process->has_waits = true;
	end_fault_delay(thread, bpf_ktime_get_ns());
	thread->fault.flags |= FAULT_FAILED | FAULT_TIMED;
	thread->fault.detail = DETAIL_STACK;
	report_fault(process, &thread->fault, thread->tid);
	thread->fault.detail = DETAIL_NONE;
}

/* A thread may fault while it exits, after the last of its siblings has reported the exit. */
static __always_inline void report_after_exit(u64 address)
{
	struct fault_record *record = reserve(RECORD_FAULT, sizeof(*record), 0, ROOM_WANTED_FAULTS);

	if (!record) {
		__sync_fetch_and_add(&shared.lost_faults, 1);
		return;
	}
	record->head.pid = visible_pid(current());
	record->head.tid = visible_tid(current());
	record->head.time = bpf_ktime_get_ns();
	record->address = address;
	record->flags = 0;
	send(record);
}

/* Returning 0 keeps perf from writing a sample of its own. */
SEC("perf_event")
int fault_begin(struct perf_context *context)
{
	struct process *process = this_process();
	struct pending fault = { .address = context->address };
	bool in_kernel = (s64)context->regs[PERF_CONTEXT_IP] < 0;
	struct cpu *cpu = this_cpu();
	struct thread *thread;

	cpu->runs++;
	if (!process) {
		report_after_exit(fault.address);
		return 0;
	}
	if (process->shares_memory)
		learn_shared_marks(process);
	/* Setting start_code is the last step of loading a program. */
	if (in_kernel && !OWN_MM(start_code)) {
		fault.detail = DETAIL_STACK;
		fault.flags = FAULT_IN_EXEC;
	} else if (near_buffer(process, fault.address) || in_provider(process)) {
		fault.detail = DETAIL_STACK;
		fault.flags = FAULT_WANTED;
	} else {
		fault.detail = spend_budget(cpu);
	}
	if (!latency && fault.detail == DETAIL_COUNT) {
		__sync_fetch_and_add(&process->tally, 1);
		return 0;
	}
	if (fault.detail == DETAIL_STACK) {
		if (process->has_provider)
			refresh_providers(process);
		fault.entry = walk_inline(current_table(), fault.address, false);
		fault.flags |= FAULT_WALKED;
	}
	thread = this_thread(process);
	if (latency && thread) {
		if (in_kernel)
			fault.flags |= FAULT_IN_KERNEL;
		if (thread->fault.detail && thread->fault.address == fault.address && is_unfinished(&thread->fault))
			report_attempt(process, thread);
		flush_fault(process, thread);
		fault.completed = own_faults();
		fault.major = DIRECT(current(), maj_flt);
		begin_fault_delay(thread, fault.flags & FAULT_IN_KERNEL);
		fault.began = bpf_ktime_get_ns();
		thread->fault = fault;
	} else {
		fault.began = bpf_ktime_get_ns();
		report_fault(process, &fault, thread ? thread->tid : visible_tid(current()));
	}
	return 0;
}

SEC("perf_event")
int fault_end(struct perf_context *context)
{
	u64 now = bpf_ktime_get_ns(), duration;
	struct thread *thread = known_thread();
	struct process *process = this_process();
	struct cpu *cpu = this_cpu();

	if (!thread || !thread->fault.detail)
		return 0;
	duration = now - thread->fault.began;
	/* These are reported whatever the budget. */
	if (end_fault_delay(thread, now) || duration > cpu->slowest) {
		if (duration > cpu->slowest)
			cpu->slowest = duration;
		if (thread->fault.major != (u32)DIRECT(current(), maj_flt))
			thread->fault.flags |= FAULT_MAJOR;
		thread->fault.detail = DETAIL_STACK;
	}
	time_flood(thread, now, process && account_for_fault(process, &thread->fault, thread->tid, now));
	thread->fault.detail = DETAIL_NONE;
	return 0;
}
