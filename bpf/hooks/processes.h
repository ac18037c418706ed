// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Fork, exec and exit. */
#pragma once

#include "advice_tally.h"
#include "coverage.h"
#include "discovery.h"
#include "files.h"
#include "waits.h"

/* The tracer's thread whose next child process is the command. */
u64 spawner SEC(".bss");

static __always_inline void send_fork(struct process *parent, struct process *child, bool shares_memory)
{
	struct thread *thread = known_thread();
	u64 began = thread && !shares_memory ? thread->delays.call_began : 0, now = bpf_ktime_get_ns();
	struct fork_record *record;

	if (thread && began)
		end_delay(thread, now, 0, 0);
	record = open_with_stack(RECORD_FORK, sizeof(*record), DEEP, ROOM_RARE_STACKS, ROOM_ALL,
				 parent ? parent->pid : 0, visible_tid(current()));
	if (!record)
		return;
	record->child = child->pid;
	record->shares_memory = shares_memory;
	record->is_command = !parent;
	record->began = began;
	copy_view(&record->view, child);
	record->duration = began ? now - began : 0;
	bpf_get_current_comm(record->comm, sizeof(record->comm));
	send_for_warming(record);
}

/* The child is complete and has not yet run. */
SEC("raw_tp/sched_process_fork")
int on_fork(u64 *context)
{
	struct task_struct *task = (void *)context[1];
	struct process *parent = this_process(), *child;
	struct thread *thread;

	if (!parent && bpf_get_current_task() != spawner)
		return 0;
	if (BPF_CORE_READ(task, tgid) != DIRECT(current(), tgid) && (child = add_process(task))) {
		bool shares_memory = BPF_CORE_READ(task, mm) == BPF_CORE_READ(current(), mm);

		if (parent)
			inherit_marks(child, parent, shares_memory);
		send_fork(parent, child, shares_memory);
	}
	/* The command's events come on when it execs. */
	if (!parent)
		return 0;
	check_coverage(task, false);
	/* Starting a thread is not timed. */
	if ((thread = known_thread()))
		thread->delays.call_began = 0;
	if (shared.attaching && (thread = this_thread(parent)))
		thread->forked = bpf_ktime_get_ns();
	return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(u64 *context)
{
	struct process *process = this_process();
	struct mm_struct *mm = BPF_CORE_READ(current(), mm);
	struct exec_record *record;
	struct thread *thread;

	if (!process)
		return send_candidate(TRIGGER_EXEC);
	process->salt = bpf_get_prandom_u32();
	process->peak_pages = 0;
	process->earlier_peak_pages = BPF_CORE_READ(current(), signal, maxrss);
	process->has_provider = process->shares_memory = process->has_waits = false;
	process->is_32_bit = is_32_bit(current());
	__builtin_memset(process->levels, 0, sizeof(process->levels));
	__builtin_memset(process->pinned_regions, 0, sizeof(process->pinned_regions));
	process->ending = false;
	__builtin_memset(process->recent, 0, sizeof(process->recent));

	/* Whichever thread called exec, it now has the process's id. */
	thread = this_thread(process);
	if (thread) {
		thread->tid = process->pid;
		thread->mapped_uverbs = thread->dont_copy = false;
		send_file(thread, (u64)BPF_CORE_READ(mm, exe_file), false);
	}
	record = open_record(RECORD_EXEC, sizeof(*record), ROOM_ALL, process->pid, process->pid);
	if (record) {
		record->ip = DIRECT(user_regs(), REG_IP);
		record->start_code = BPF_CORE_READ(mm, start_code);
		record->start_brk = BPF_CORE_READ(mm, start_brk);
		record->start_stack = BPF_CORE_READ(mm, start_stack);
		record->map_count = BPF_CORE_READ(mm, map_count);
		record->is_32_bit = process->is_32_bit;
		bpf_get_current_comm(record->comm, sizeof(record->comm));
		send_now(record);
	}
	check_coverage((void *)bpf_get_current_task(), true);
	return 0;
}

static __always_inline void send_exit(struct process *process)
{
	struct exit_record *record;
	u64 tally = process->tally, unsent = tally - process->tally_sent, peak = peak_bytes(process);
	u32 tgid = DIRECT(current(), tgid), pid = process->pid;

	if (!send_advice_tally(process))
		__sync_fetch_and_add(&shared.lost_records, 1);
	/*
	 * Threads that exit together may all find that none is left. One of them wins here, and those
	 * that come later must not take the process for one that was never traced.
	 */
	*reported_slot() = process_start_time();
	if (bpf_map_delete_elem(&processes, &tgid))
		return;
	record = open_record(RECORD_EXIT, sizeof(*record), ROOM_ALL, pid, 0);
	if (!record) {
		__sync_fetch_and_add(&shared.lost_faults, unsent);
		return;
	}
	record->tally = tally;
	record->peak_bytes = peak;
	record->status = BPF_CORE_READ(current(), signal, group_exit_code) ?: DIRECT(current(), exit_code);
	send_now(record);
}

SEC("raw_tp/sched_process_exit")
int on_exit(u64 *context)
{
	struct process *process = this_process();
	struct thread *thread = known_thread();
	u64 task = bpf_get_current_task();

	if (thread) {
		if (process)
			flush_fault(process, thread);
		if (thread->call || thread->pin.began || thread->control.began || thread->destroying)
			count_unpaired();
		bpf_map_delete_elem(&threads, &task);
	}
	if (!process)
		return BPF_CORE_READ(current(), signal, live.counter) ? 0 : send_candidate(TRIGGER_EXIT);
	note_ending(process);
	/* A thread that ends while /proc lists its siblings can hide them from the listing. */
	if (shared.attaching && !is_covered((void *)task))
		__sync_fetch_and_add(&shared.uncovered_threads, 1);
	if (!BPF_CORE_READ(current(), signal, live.counter))
		send_exit(process);
	return 0;
}
