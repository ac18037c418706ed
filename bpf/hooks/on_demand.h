// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * On-demand paging. Every driver gets pages and gives them back through two functions of the RDMA
 * core. They run in any task, so the process is the one that owns the umem.
 */
#pragma once

#include "calls.h"
#include "control.h"
#include "workers.h"

#define NO_RESULT_YET (-38)	/* ENOSYS, which x86 keeps in the result's register during a call */

/* An invalidation of more pages than this squared is reported without proof that the device had one. */
#define LIST_RUN 128

struct device_fault_record {
	struct head head;
	u64 umem, address, bytes, duration;
	s32 result;
	bool in_advise_mr;
	u8 work[48];	/* see name_work */
};

enum invalidator { INVALIDATOR_KERNEL, INVALIDATOR_CALL, INVALIDATOR_FAULT, INVALIDATOR_TASK };

struct invalidation_record {
	struct head head;
	u64 umem, start, end;
	enum invalidator by;
	enum call call;
	u32 advice;
	u8 comm[16];
};

/* A task that is getting pages for a device. */
struct supply { u64 umem, address, bytes, began; u32 pid, tid; };

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2048);
	__type(key, u64);	/* the task */
	__type(value, struct supply);
} supplies SEC(".maps");

/* NULL if the owner of a umem is not traced. */
static __always_inline struct process *owner_of(u64 umem)
{
	u64 pid = follow(umem, &shared.core.odp.owner, 0);
	u32 tgid = BPF_CORE_READ((struct upid *)(pid + bpf_core_field_offset(struct pid, numbers)), nr);

	return pid ? bpf_map_lookup_elem(&processes, &tgid) : NULL;
}

/* mlx5 gives an implicit registration a umem for each GiB that the device uses. */
static __always_inline u64 registered_umem(u64 umem)
{
	if (follow(umem, &shared.core.odp.driver, 0) != RDMA_DRIVER_OF_DEVX)
		return umem;
	return follow(umem, &shared.core.odp.parent, 0) ?: umem;
}

static __always_inline void begin_supply(u64 umem, u64 address, u64 bytes, u8 may_fault)
{
	/* Without may_fault, a new registration only takes the pages that are present. */
	struct process *owner = may_fault ? owner_of(umem) : NULL;
	struct supply supply = { .address = address, .bytes = bytes };
	u64 task = bpf_get_current_task();

	if (!bpf_map_delete_elem(&supplies, &task))
		count_unpaired();
	if (!owner)
		return;
	supply.umem = registered_umem(umem);
	supply.pid = owner->pid;
	supply.tid = owner == this_process() ? visible_tid(current()) : 0;
	supply.began = bpf_ktime_get_ns();
	if (bpf_map_update_elem(&supplies, &task, &supply, BPF_NOEXIST))
		__sync_fetch_and_add(&shared.no_room, 1);
}

/* ib_umem_odp_map_dma_and_lock(umem, address, bytes, access, fault) */
SEC("fentry") int supply_fentry(u64 *context)
{
	return begin_supply(scalar(context[0]), context[1], context[2], context[4]), 0;
}

SEC("kprobe") int supply_kprobe(struct pt_regs *regs)
{
#ifdef __TARGET_ARCH_x86
	return begin_supply(regs->di, regs->si, regs->dx, regs->r8), 0;
#else
	return begin_supply(regs->regs[0], regs->regs[1], regs->regs[2], regs->regs[4]), 0;
#endif
}

static __always_inline bool in_advise_mr(void)
{
	struct pt_regs *regs = user_regs();
	u64 args[6] = SYSCALL_ARGS(regs);
	struct ioctl_header header;

	return (u32)args[1] == RDMA_VERBS_IOCTL && !bpf_probe_read_user(&header, sizeof(header), (void *)args[2]) &&
	       header.object == OBJECT_MR && header.method == METHOD_ADVISE_MR;
}

ON_RETURN(supplied, 5)
{
	u64 task = bpf_get_current_task();
	struct supply *supply = bpf_map_lookup_elem(&supplies, &task);
	struct device_fault_record *record;

	if (!supply)
		return;
	record = open_record(RECORD_DEVICE_FAULT, sizeof(*record), ROOM_WANTED_FAULTS, supply->pid, supply->tid);
	if (record) {
		record->umem = supply->umem;
		record->address = supply->address;
		record->bytes = supply->bytes;
		record->duration = record->head.time - supply->began;
		record->result = result;
		record->in_advise_mr = false;
		record->work[0] = 0;
		/* rxe serves faults and prefetch on one queue, so only the function tells them apart. */
		if (DIRECT(current(), flags) & PF_WORKER_OF_QUEUE)
			name_work(record->work, sizeof(record->work));
		else
			record->in_advise_mr = in_advise_mr();
		send(record);
	}
	bpf_map_delete_elem(&supplies, &task);
}

/* Whether a run of a umem's list, from place and before end, has a page that the device holds. */
__noinline bool run_has_page(u64 place, u64 end)
{
	for (u32 i = 0; i < LIST_RUN && place < end; i++, place += 8)
		if (kernel_word(place) & shared.core.odp.held)
			return true;
	return false;
}

/* A driver is told of every change in its range, and most take nothing from it. */
__noinline bool device_has_page(u64 umem, u64 start, u64 end)
{
	u64 list = follow(umem, &shared.core.odp.list, 0), shift = follow(umem, &shared.core.odp.page_shift, 0) & 63;
	u64 first = follow(umem, &shared.core.umem_address, 0) >> shift;
	u64 place = list + 8 * ((start >> shift) - first), past = list + 8 * (((end - 1) >> shift) + 1 - first);

	if (!list)
		return true;
	for (u32 i = 0; i < LIST_RUN && place < past; i++, place += 8 * LIST_RUN)
		if (run_has_page(place, past))
			return true;
	return place < past;
}

/* The kernel also works on a thread's way out of a system call, as when it scans for NUMA balancing. */
static __always_inline bool call_is_running(struct pt_regs *regs)
{
#ifdef __TARGET_ARCH_x86
	if (DIRECT(regs, REG_RESULT) != NO_RESULT_YET)
		return false;
#endif
	return in_system_call(regs);
}

static __always_inline void find_invalidator(struct invalidation_record *record, struct thread *thread)
{
	struct pt_regs *regs = user_regs();
	u64 args[6] = SYSCALL_ARGS(regs);

	record->call = CALL_NONE;
	record->advice = 0;
	bpf_get_current_comm(record->comm, sizeof(record->comm));
	if (!thread) {
		record->by = INVALIDATOR_TASK;
	} else if (call_is_running(regs)) {
		record->by = INVALIDATOR_CALL;
		record->call = this_call();
		record->advice = record->call == CALL_PROCESS_MADVISE ? args[3] : args[2];
	} else {
		record->by = thread->fault.detail ? INVALIDATOR_FAULT : INVALIDATOR_KERNEL;
	}
}

/* ib_umem_odp_unmap_dma_pages(umem, start, end), which is given only addresses of the umem. */
ON_ENTRY(invalidate, 3)
{
	u64 umem = scalar(first), task = bpf_get_current_task();
	struct process *owner = owner_of(umem);
	struct mm_struct___users *mm = (void *)follow(umem, &shared.core.odp.mm, 0);
	struct invalidation_record *record;
	struct thread *thread;

	/* An exit or an exec takes every page. A fault of the device that copies a page gives it the copy. */
	if (!owner || !BPF_CORE_READ(mm, mm_users.counter) || bpf_map_lookup_elem(&supplies, &task))
		return;
	/* The end of a registration takes every page too. */
	thread = traced_thread();
	if (thread && (thread->destroying || thread->changing.file))
		return;
	if (second >= third || !device_has_page(umem, second, third))
		return;
	if ((void *)BPF_CORE_READ(current(), mm) != mm || DIRECT(current(), flags) & PF_WORKER_OF_RING)
		thread = NULL;
	record = open_with_stack(RECORD_INVALIDATION, sizeof(*record), DEEP, thread ? ROOM_DROP_STACKS : NO_STACK, ROOM_CALLS,
				 owner->pid, thread ? thread->tid : 0);
	if (!record)
		return;
	record->umem = registered_umem(umem);
	record->start = second;
	record->end = third;
	find_invalidator(record, thread);
	send(record);
}
