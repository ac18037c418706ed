// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Which processes are traced, and what is remembered about them between hooks. */
#pragma once

#include "arch.h"
#include "hooks/shares.h"
#include "records.h"

/* User space sets these before loading, so that the verifier drops what they turn off. */
const volatile bool latency = true;
const volatile bool every_fault = false;	/* no fault is only counted */
const volatile u32 page_shift = 12;
const volatile u64 ring_bytes = 1 << 24;

struct shared_memory shared SEC(".bss");

#define RECENT_OBJECTS 4
#define PINNED_REGIONS 16

/* The last object that a thread created. Its provider may still be filling in its own struct. */
struct recent {
	u64 uobject, user_handle;
	u32 words;	/* how many were not zero when it was last sent */
};

struct process {
	u32 pid;
	u32 salt;	/* tells its address space from others in the filter */
	u64 tally, tally_sent;
	struct { u64 since, until; struct advice_sum dontneed, free; u32 tid; } advice;	/* see advice_tally.h */
	u64 peak_pages, earlier_peak_pages;	/* see peak.h */
	u8 levels[8];	/* which levels of the filter hold a buffer of its */
	bool has_provider, is_32_bit;
	bool shares_memory;	/* with another process, now or earlier */
	bool has_waits;	/* see waits.h */
	struct recent recent[RECENT_OBJECTS];

	/* See frames.h. */
	u32 pinned_regions[PINNED_REGIONS];	/* the number of each, plus 1 */
	u32 unpins;
	bool ending;
};

/* How much of a fault is reported, if the ring has room. */
enum detail { DETAIL_NONE, DETAIL_COUNT, DETAIL_SHORT, DETAIL_STACK };

/* A fault that has begun and not yet ended. */
struct pending {
	u64 address, began, entry;
	u64 completed;	/* the thread's count of faults, which grows only when one ends */
	enum detail detail;
	u32 flags, signal;
	u32 major;	/* the low bits of the count of those that were major */
};

/* What a hook on a function's entry leaves for the hook on its return. */
struct entry {
	u64 args[6];
	u64 began, duration, faults, before;
};

struct thread {
	u32 pid, tid;
	struct pending fault;
	struct delays delays;
	struct { u64 began, ended, faults, duration; } flood;	/* see floods.h */

	enum call call;
	bool paired;	/* a call has been seen to begin, so no later one began before the trace */
	struct entry syscall;
	u64 forked;	/* when it last started a thread or a process, during an attach */

	struct { u64 address, bytes, access, began, faults; } pin;
	struct {
		u64 began, faults;
		u64 file, request;	/* its ib_uverbs_file, and the user's address of control_record.request */
		u32 command;
		u32 pin_error;	/* the errno of a pin of its that failed, or 0 */
		bool has_stack;
	} control;	/* see control.h */
	struct { u64 file; u32 handle; } changing;
	u64 destroying;
	u64 vma;	/* being mapped from a uverbs file */
	u32 driver;
	bool mapped_uverbs, dont_copy, has_pinned;
};

/* Up to Linux 6.0, perf event programs may use only maps that are preallocated. Later, threads is not. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, u32);	/* tgid */
	__type(value, struct process);
} processes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, u64);	/* the task, whose id can change in exec */
	__type(value, struct thread);
} threads SEC(".maps");

static const struct process blank_process;
static const struct thread blank_thread;

/* The id that the tracer's PID namespace has for pid, or 0. */
static __always_inline u32 visible_id(struct pid *pid)
{
	void *upid = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
		     shared.pid_level * bpf_core_type_size(struct upid);

	return BPF_CORE_READ(pid, level) < shared.pid_level ? 0 : BPF_CORE_READ((struct upid *)upid, nr);
}

static __always_inline u32 visible_tid(struct task_struct *task)
{
	return visible_id(BPF_CORE_READ(task, thread_pid));
}

static __always_inline u32 visible_pid(struct task_struct *task)
{
	return visible_id(BPF_CORE_READ(task, signal, pids[PIDTYPE_TGID]));
}

static __always_inline bool is_32_bit(struct task_struct *task)
{
	return BPF_CORE_READ(task, mm, task_size) <= 1ULL << 32;
}

/* NULL if the current process is not traced. */
static __always_inline struct process *this_process(void)
{
	u32 tgid = DIRECT(current(), tgid);

	return bpf_map_lookup_elem(&processes, &tgid);
}

static __always_inline struct thread *known_thread(void)
{
	u64 task = bpf_get_current_task();

	return bpf_map_lookup_elem(&threads, &task);
}

/* The current thread, which must be of a traced process. NULL if there is no room for it. */
static __always_inline struct thread *this_thread(struct process *process)
{
	struct thread *thread = known_thread();
	u64 task;

	if (thread)
		return thread;
	task = bpf_get_current_task();
	/* An exiting thread may be past the hook that would free its entry. */
	if (DIRECT(current(), flags) & PF_EXITING)
		return NULL;
	bpf_map_update_elem(&threads, &task, &blank_thread, BPF_NOEXIST);
	thread = bpf_map_lookup_elem(&threads, &task);
	if (!thread) {
		__sync_fetch_and_add(&shared.no_room, 1);
		return NULL;
	}
	thread->pid = process->pid;
	thread->tid = visible_tid(current());
	return thread;
}

/* The current thread, or NULL if its process is not traced. */
static __always_inline struct thread *traced_thread(void)
{
	struct process *process = this_process();

	return process ? this_thread(process) : NULL;
}

/* Starts to trace a process. NULL if it is traced already, or there is no room. */
static __always_inline struct process *add_process(struct task_struct *task)
{
	u32 tgid = BPF_CORE_READ(task, tgid);
	struct process *process;

	if (bpf_map_lookup_elem(&processes, &tgid))
		return NULL;
	bpf_map_update_elem(&processes, &tgid, &blank_process, BPF_NOEXIST);
	process = bpf_map_lookup_elem(&processes, &tgid);
	if (!process) {
		__sync_fetch_and_add(&shared.no_room, 1);
		return NULL;
	}
	process->pid = visible_pid(task);
	process->earlier_peak_pages = BPF_CORE_READ(task, signal, maxrss);
	process->salt = bpf_get_prandom_u32();
	process->is_32_bit = is_32_bit(task);
	return process;
}

/* A hook on a function's entry or return did not run. Kretprobes have a limited number of slots. */
static __always_inline void count_unpaired(void)
{
	__sync_fetch_and_add(&shared.unpaired, 1);
}
