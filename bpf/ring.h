// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The ring that carries every record to user space, in one order. */
#pragma once

#include "state.h"

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 24);
} ring SEC(".maps");

/*
 * How full the ring may be, in sixteenths, for each thing to still go in. A flood of what matters
 * less thus never pushes out what matters more.
 */
enum room {
	NO_STACK = 0,
	ROOM_BEFORE_WAKING = 1,
	ROOM_OTHER_STACKS = 3,
	ROOM_OTHER_FAULTS = 6,
	ROOM_ROUTINE_STACKS = 7,	/* of calls that no finding names */
	ROOM_SETUP_STACKS = 9,	/* of calls that create, destroy or protect a buffer */
	ROOM_DROP_STACKS = 10,	/* of calls that take pages from a buffer */
	ROOM_WANTED_STACKS = 11,
	ROOM_RARE_STACKS = 13,	/* of failed calls and pins, forks and signals */
	ROOM_WANTED_FAULTS = 14,
	ROOM_CALLS = 15,
	ROOM_ALL = 16,
};

/* Bytes of user stack that go in a record itself. A verb's frames are small; those of a create call are not. */
enum { SHALLOW = 1024, DEEP = 4096 };

static __always_inline u64 ring_used(void)
{
	return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
}

static __always_inline bool fits(u64 used, enum room room)
{
	return used < ring_bytes / 16 * room;
}

static __always_inline bool has_room(enum room room)
{
	return fits(ring_used(), room);
}

/* Copies up to a page of user memory. The part on either side of a page boundary may be absent. */
static __always_inline void copy_user(u8 *to, u64 from, const u32 size)
{
	u64 first;

	if (!bpf_probe_read_user(to, size, (void *)from))
		return;
	first = -from & ((1ULL << page_shift) - 1);
	barrier_var(first);
	if (first < size)
		bpf_probe_read_user(to, first, (void *)from);
}

static __always_inline void copy_registers(struct stack *stack, u32 known)
{
	struct task_struct *task = current();
	struct pt_regs *regs = user_regs();

	stack->ip = DIRECT(regs, REG_IP);
	stack->sp = DIRECT(regs, sp);
	stack->fp = DIRECT(regs, REG_FP);
	stack->lr = LINK_REGISTER(regs);
	stack->first = DIRECT(regs, REG_FIRST);
	stack->known = known;
	stack->tgid = DIRECT(task, tgid);
	if (HAS_DIRECT_READS)
		__builtin_memcpy(stack->comm, __builtin_assume_aligned(task->comm, 4), sizeof(stack->comm));
	else
		bpf_get_current_comm(stack->comm, sizeof(stack->comm));
}

/* Reserves size bytes and extra more, if the ring has that room. */
static __always_inline void *reserve(enum record_type type, const u32 size, const u32 extra, enum room room)
{
	u64 used = ring_used();
	struct head *head = fits(used, room) ? bpf_ringbuf_reserve(&ring, size + extra, 0) : NULL;

	if (head) {
		head->type = type;
		head->size = size;
		/* A branch here would double the verifier's work. */
		head->flags = ((ring_bytes / 16 * ROOM_BEFORE_WAKING - used) >> 63) * HEAD_WAKES;
	}
	return head;
}

u32 known_stack_number(void);
u32 share_outer_stack(u32 tid, u32 depth);

static __always_inline void *reserve_with_stack(enum record_type type, const u32 size, const u32 depth,
						enum room room, u32 tid)
{
	u32 known = known_stack_number(), chunks;
	struct head *head;

	if (known) {
		if ((head = reserve(type, size, sizeof(struct stack), room))) {
			head->flags |= HEAD_HAS_STACK;
			copy_registers((void *)head + size, known);
		}
		return head;
	}
	chunks = has_room(room) ? share_outer_stack(tid, depth) : 0;
	if ((head = reserve(type, size, sizeof(struct stack) + depth, room))) {
		struct stack *stack = (void *)head + size;

		head->flags |= HEAD_HAS_STACK | chunks * HEAD_CHUNK;
		copy_registers(stack, 0);
		copy_user((u8 *)(stack + 1), stack->sp, depth);
	}
	return head;
}

static __always_inline bool is_reserved(struct head *head)
{
	if (!head)
		__sync_fetch_and_add(&shared.lost_records, 1);
	return head;
}

static __always_inline void *fill_head(struct head *head, u32 pid, u32 tid)
{
	if (!is_reserved(head))
		return NULL;
	head->pid = pid;
	head->tid = tid;
	head->time = bpf_ktime_get_ns();
	return head;
}

/* For the return of a thread's system call, which has read the clock already. */
static __always_inline void *fill_head_on_return(struct head *head, struct thread *thread)
{
	if (!is_reserved(head))
		return NULL;
	head->pid = thread->pid;
	head->tid = thread->tid;
	head->time = thread->syscall.began + thread->syscall.duration;
	return head;
}

/* Opens a record that is not a fault. If there is no room, the result is NULL and the loss is counted. */
static __always_inline void *open_record(enum record_type type, const u32 size, enum room room, u32 pid, u32 tid)
{
	return fill_head(reserve(type, size, 0, room), pid, tid);
}

/* As reserve, with depth bytes of stack if the ring has stack_room, which may be NO_STACK. */
static __always_inline void *reserve_either(enum record_type type, const u32 size, const u32 depth,
					    enum room stack_room, enum room room, u32 tid)
{
	struct head *head = stack_room ? reserve_with_stack(type, size, depth, stack_room, tid) : NULL;

	if (!head && (head = reserve(type, size, 0, room)) && stack_room > ROOM_ROUTINE_STACKS)
		head->flags |= HEAD_STACK_SHED;
	return head;
}

static __always_inline void *open_with_stack(enum record_type type, const u32 size, const u32 depth,
					     enum room stack_room, enum room room, u32 pid, u32 tid)
{
	return fill_head(reserve_either(type, size, depth, stack_room, room, tid), pid, tid);
}

/*
 * Submits a record and wakes the reader if it sleeps. This is for records on which user space must
 * act while the process lives.
 */
static __always_inline void send_now(void *record)
{
	bool waiting = shared.reader_waiting;

	if (waiting)
		shared.reader_waiting = false;
	bpf_ringbuf_submit(record, waiting ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* A wakeup costs as much as a fault, so most records wait for the reader's next look. */
static __always_inline void send(void *record)
{
	if (((struct head *)record)->flags & HEAD_WAKES)
		send_now(record);
	else
		bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

/* For a record after which pages may be cold. */
static __always_inline void send_for_warming(void *record)
{
	if (shared.warming)
		send_now(record);
	else
		send(record);
}
