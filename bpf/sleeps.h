// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What the current thread is about to sleep on. It is told by the kernel's own data, and needs no symbols. */
#pragma once

#include "tasks.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head___both { struct list_head *next, *prev; };
struct rwsem_waiter { struct list_head list; struct task_struct *task; };
struct rw_semaphore { atomic64_t owner; struct rwsem_waiter *first_waiter; };
struct rw_semaphore___list { struct list_head wait_list; };
struct mm_struct___locks {
	atomic_t mm_users;
	struct rw_semaphore mmap_lock;
	struct { struct task_struct *task; } vma_writer_wait;
};

struct wait_queue_entry { void *private; struct list_head entry; };
struct userfaultfd_ctx { struct mm_struct *mm; };
struct userfaultfd_wait_queue { struct wait_queue_entry wq; struct userfaultfd_ctx *ctx; };

struct rq { u64 clock; };
struct cfs_rq { struct rq *rq; };
struct task_struct___scheduled {
	unsigned long nvcsw, nivcsw;
	struct { struct cfs_rq *cfs_rq; } se;
	struct { u64 run_delay, last_arrival; } sched_info;
	unsigned int in_iowait : 1;
};

#pragma clang attribute pop

#define TASK_WAKEKILL 0x100
#define RWSEM_READER_OWNED 1
#define RWSEM_FLAGS 7

/* A thread joins a lock's queue at its end, and few can follow before it has left the CPU. */
#define LAST_WAITERS 8

/* How far above the scheduler's frames a userfaultfd's wait queue entry may lie. */
#define WAIT_FRAME_WORDS 96

static __always_inline struct task_struct___scheduled *scheduled(void)
{
	return (void *)current();
}

static __always_inline u32 switch_count(void)
{
	struct task_struct___scheduled *task = scheduled();

	return DIRECT(task, nvcsw) + DIRECT(task, nivcsw);
}

/* Both are options of the kernel's configuration. */
static __always_inline bool has_scheduler_clock(void)
{
	struct task_struct___scheduled *task = NULL;

	return bpf_core_field_exists(task->se.cfs_rq) && bpf_core_field_exists(task->sched_info.last_arrival);
}

static __always_inline struct mm_struct___locks *own_locks(void)
{
	return (void *)own_mm();
}

/* The writer that has the mmap lock or, with RWSEM_READER_OWNED, the last reader that took it. */
static __always_inline u64 mmap_lock_owner(void)
{
	struct mm_struct___locks *mm = own_locks();

	return bpf_core_field_exists(mm->mmap_lock.owner) ? DIRECT(mm, mmap_lock.owner.counter) : 0;
}

static __always_inline bool is_own_waiter(u64 entry)
{
	return (u64)BPF_CORE_READ(container(entry, struct rwsem_waiter, list), task) == bpf_get_current_task();
}

/* The queue is a ring with a head in the lock, and in later kernels one without. */
__noinline bool awaits_mmap_lock(void)
{
	struct mm_struct___locks *mm = own_locks();
	struct rw_semaphore *lock = (void *)mm + bpf_core_field_offset(struct mm_struct___locks, mmap_lock);
	struct rw_semaphore___list *with_head = (void *)lock;
	u64 entry;

	if (bpf_core_field_exists(lock->first_waiter))
		entry = (u64)BPF_CORE_READ(lock, first_waiter) + bpf_core_field_offset(struct rwsem_waiter, list);
	else if (bpf_core_field_exists(with_head->wait_list))
		entry = (u64)BPF_CORE_READ(with_head, wait_list.next);
	else
		return false;
	for (u32 i = 0; i < LAST_WAITERS + 2 && (s64)entry < 0; i++) {
		if (is_own_waiter(entry))
			return true;
		entry = (u64)BPF_CORE_READ((struct list_head___both *)entry, prev);
	}
	return false;
}

/* From Linux 6.15 this is where a writer waits for the faults on one mapping to end. */
static __always_inline bool awaits_mapping_lock(void)
{
	struct mm_struct___locks *mm = own_locks();

	return bpf_core_field_exists(mm->vma_writer_wait) && (u64)BPF_CORE_READ(mm, vma_writer_wait.task) == bpf_get_current_task();
}

/* Whether something other than its own threads uses the address space now, as a reader of /proc does. */
static __always_inline bool has_visitor(void)
{
	return BPF_CORE_READ(own_locks(), mm_users.counter) > BPF_CORE_READ(current(), signal, live.counter);
}

/* Whether the word at a place is the owner of an entry that is on a queue of a userfaultfd now. */
__noinline bool is_userfault_entry(u64 place)
{
	u64 entry = place - bpf_core_field_offset(struct wait_queue_entry, private);
	u64 link = entry + bpf_core_field_offset(struct wait_queue_entry, entry);
	struct list_head___both *next;

	if (kernel_word(place) != bpf_get_current_task())
		return false;
	next = (void *)kernel_word(link);
	return (u64)next != link && (u64)BPF_CORE_READ(next, prev) == link &&
	       BPF_CORE_READ(container(entry, struct userfaultfd_wait_queue, wq), ctx, mm) == BPF_CORE_READ(current(), mm);
}

/* sp is the kernel's stack pointer. */
__noinline bool awaits_userfault(u64 sp)
{
	if (!bpf_core_type_exists(struct userfaultfd_wait_queue))
		return false;
	for (u32 i = 0; i < WAIT_FRAME_WORDS; i++)
		if (is_userfault_entry(sp + 8 * i))
			return true;
	return false;
}
