// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Where the time of a slow fault or call went. A thread's totals grow only while it is off the CPU
 * or in reclaim.h's stages, so one that is fast pays for a copy of them and nothing else.
 */
#pragma once

#include "ring.h"
#include "sleeps.h"

/* trace.LongDelay */
#define LONG_DELAY 100000

/* It comes just before the record of the fault or call that it explains. */
struct delay_record {
	struct head head;
	u64 duration;
	u64 contended;	/* for how long from its start another call had the lock that it needed */
	u32 spent[SHARES];
	u32 holder;
	u8 holder_comm[16];
	u32 huge_faults;	/* its faults, if its memory is of huge pages */
	bool unseen;	/* the thread may have waited in a way that the shares lack */
};

static __always_inline bool is_timed(struct thread *thread)
{
	return thread->fault.detail || thread->delays.call_began;
}

/* Adds the thread's last time off the CPU to the totals. No program runs as it comes back. */
__noinline int add_time_away(struct delays *delays)
{
	u64 away, queued;

	if (!delays || !delays->left || !has_scheduler_clock())
		return 0;
	away = BPF_CORE_READ(scheduled(), sched_info.last_arrival) - delays->left;
	queued = BPF_CORE_READ(scheduled(), sched_info.run_delay) - delays->run_delay;
	delays->left = 0;
	/* The clocks of two CPUs may differ a little. */
	if ((s64)away < 0)
		return 0;
	if (queued > away || delays->away_for == SHARE_PREEMPTED)
		queued = away;
	delays->now.spent[SHARE_PREEMPTED] += queued >> SHARE_SHIFT;
	if (delays->stage) {
		delays->stage_began += queued;
	} else {
		u64 share = delays->away_for;

		barrier_var(share);
		if (share < SHARES)
			delays->now.spent[share] += (away - queued) >> SHARE_SHIFT;
	}
	delays->awaited.waited = (away - queued) >> SHARE_SHIFT;
	if (delays->away_for == SHARE_LOCK && delays->awaited.waited > delays->holder.waited) {
		/* A writer spins until its time slice ends, and then sleeps for what is left of the same hold. */
		if (delays->spins && delays->awaited.task == delays->holder.task) {
			delays->holder.waited = delays->awaited.waited;
		} else if (!delays->spins || delays->awaited.task || away - queued >= LONG_DELAY) {
			delays->holder = delays->awaited;
			delays->spins = false;
		}
	}
	return 0;
}

/* Has a holder's call reported with its stack, however short it is. */
static __always_inline void set_holder(struct holder *holder, u64 task, struct thread *thread)
{
	holder->task = task;
	holder->tid = task ? visible_tid((void *)task) : 0;
	if (thread && is_timed(thread))
		thread->delays.blocks = true;
}

/* The lock names its last reader even when that has left, so a reader must show that it is still there. */
static __always_inline void find_holder(struct holder *holder)
{
	u64 owner = mmap_lock_owner(), task = owner & ~RWSEM_FLAGS;
	struct thread *thread = bpf_map_lookup_elem(&threads, &task);
	bool holds = !(owner & RWSEM_READER_OWNED);

	if (!holds && BPF_CORE_READ((struct task_struct *)task, mm) != BPF_CORE_READ(current(), mm))
		holds = has_visitor();
	else if (!holds && thread)
		holds = is_timed(thread) && !(thread->delays.left && thread->delays.away_for == SHARE_LOCK);
	if (holds && task != bpf_get_current_task())
		set_holder(holder, task, thread);
	else
		set_holder(holder, 0, NULL);
}

static __always_inline enum share reason_to_leave(struct delays *delays, u64 sp)
{
	u32 state = state_of(current());

	if (!state)
		return SHARE_PREEMPTED;
	if (delays->stage)
		return delays->stage;
	if (BPF_CORE_READ_BITFIELD_PROBED(scheduled(), in_iowait))
		return SHARE_IO;
	if (awaits_mmap_lock() || awaits_mapping_lock()) {
		find_holder(&delays->awaited);
		return SHARE_LOCK;
	}
	if (awaits_userfault(sp))
		return SHARE_USERFAULT;
	/* The penalty for staying over memory.high. */
	return delays->has_reclaimed && state & TASK_WAKEKILL ? SHARE_CGROUP_RECLAIM : SHARE_SLEEP;
}

/*
 * Runs inside the scheduler as a traced thread leaves the CPU, on a perf event of that thread's. It
 * has no spare copies, so it disturbs none of another hook's, and it stays out of the ring. A run
 * that the kernel skips shows in the count of switches.
 */
SEC("perf_event")
int on_switch(struct perf_context *context)
{
	struct thread *thread = known_thread();
	struct delays *delays;

	if (!thread || !is_timed(thread) || !has_scheduler_clock())
		return 0;
	delays = &thread->delays;
	add_time_away(delays);
	delays->now.switches++;
	delays->away_for = reason_to_leave(delays, context->regs[PERF_CONTEXT_SP]);
	delays->run_delay = BPF_CORE_READ(scheduled(), sched_info.run_delay);
	delays->left = BPF_CORE_READ(scheduled(), se.cfs_rq, rq, clock);
	return 0;
}

static __always_inline void copy_totals(struct delays *delays, struct totals *copy)
{
	if (delays->left)
		add_time_away(delays);
	*copy = delays->now;
	copy->switches -= switch_count();
	delays->stage = SHARE_NONE;
}

static __always_inline void forget_holders(struct delays *delays)
{
	delays->holder = (struct holder){};
	delays->has_reclaimed = delays->spins = delays->blocks = false;
}

/* A fault that the kernel takes may be part of a call. One of user code shows that any call has ended. */
static __always_inline void begin_fault_delay(struct thread *thread, bool in_kernel)
{
	struct delays *delays = &thread->delays;

	copy_totals(delays, &delays->at_fault);
	if (!in_kernel)
		delays->call_began = 0;
	if (!delays->call_began)
		forget_holders(delays);
}

/* For the entry of a call whose return has an end_delay. */
static __always_inline void begin_delay(struct thread *thread, u64 now)
{
	copy_totals(&thread->delays, &thread->delays.at_call);
	forget_holders(&thread->delays);
	thread->delays.call_began = now;
}

/* A writer spins for as long as the writer before it runs, and so may never be seen to sleep. */
static __always_inline void expect_write_lock(struct thread *thread)
{
	u64 task = mmap_lock_owner();

	if (!task || task & RWSEM_READER_OWNED)
		return;
	task &= ~RWSEM_FLAGS;
	set_holder(&thread->delays.holder, task, bpf_map_lookup_elem(&threads, &task));
	thread->delays.spins = true;
}

/* Only the end of a call that is traced tells how long its lock was held. */
static __always_inline void describe_spin(struct delay_record *record, u64 task, u64 began)
{
	struct thread *holder = bpf_map_lookup_elem(&threads, &task);

	if (holder && holder->delays.released > began)
		record->contended = holder->delays.released - began;
	else if (holder && holder->delays.blocks)
		record->contended = record->duration;
	else
		record->unseen = true;
}

static __always_inline bool is_huge_page(u64 address)
{
	u64 table = current_table();

	return walk_table(table, address, false) & 1 && !walk_table(table, address, true);
}

/* Explains the thread's call, or else its fault, which took some faults at an address. */
__noinline int send_delay(struct thread *thread, u64 call_began, u64 duration, u64 address, u32 faults)
{
	struct delay_record *record;
	struct task_struct *holder;
	struct delays *delays;
	struct totals *before;

	if (!latency || !thread)
		return 0;
	/* Without it the reason is unknown, which is no loss of an event. */
	record = reserve(RECORD_DELAY, sizeof(*record), 0, ROOM_WANTED_STACKS);
	if (!record)
		return 0;
	fill_head(&record->head, thread->pid, thread->tid);
	delays = &thread->delays;
	add_time_away(delays);
	before = call_began ? &delays->at_call : &delays->at_fault;
	for (u32 i = 0; i < SHARES; i++)
		record->spent[i] = delays->now.spent[i] - before->spent[i];
	record->duration = duration;
	record->unseen = delays->now.switches - switch_count() != before->switches;
	record->huge_faults = faults && address && is_huge_page(address) ? faults : 0;
	record->contended = 0;
	if (call_began && delays->spins)
		describe_spin(record, delays->holder.task, call_began);
	holder = (void *)delays->holder.task;
	record->holder = delays->holder.tid;
	record->holder_comm[0] = 0;
	if (holder && visible_tid(holder) == record->holder)
		BPF_CORE_READ_STR_INTO(&record->holder_comm, holder, comm);
	send(record);
	return 0;
}

/* These two report whether the fault or call should have its stack: it was slow, or kept a thread waiting. */
static __always_inline bool end_fault_delay(struct thread *thread, u64 now)
{
	u64 duration = now - thread->fault.began;

	if (duration >= LONG_DELAY)
		send_delay(thread, 0, duration, thread->fault.address, 1);
	return duration >= LONG_DELAY || thread->delays.blocks;
}

/* middle is an address well inside the range on which the call took its faults, or 0. */
static __always_inline bool end_delay(struct thread *thread, u64 now, u64 middle, u64 faults)
{
	struct delays *delays = &thread->delays;
	u64 began = delays->call_began;
	bool blocked = delays->blocks;

	if (!began)
		return false;
	if (blocked)
		delays->released = now;
	if (now - began >= LONG_DELAY)
		send_delay(thread, began, now - began, middle, faults);
	delays->call_began = 0;
	delays->blocks = false;
	return now - began >= LONG_DELAY || blocked;
}
