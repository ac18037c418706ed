// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Hooks in ib_uverbs: objects as they are committed, changed and destroyed, and the pins they take. */
#pragma once

#include "discovery.h"
#include "frames.h"
#include "functions.h"
#include "provider.h"
#include "walker.h"
#include "xarray.h"

#define RDMA_REMOVE_DRIVER_REMOVE 2
#define RLIMIT_MEMLOCK 8
#define CAP_IPC_LOCK 14
#define VM_DONTCOPY 0x20000
#define MAX_ERRNO 4095

enum { OBJECT_CQ = 3, OBJECT_QP = 4, OBJECT_SRQ = 5, OBJECT_WQ = 12 };

/* The record of a control call has its stack already. */
static __always_inline enum room object_stack_room(struct thread *thread)
{
	return thread && !thread->control.has_stack ? ROOM_SETUP_STACKS : NO_STACK;
}

/* thread is NULL if the object is destroyed by the removal of its driver. */
static __always_inline void send_destroy(u64 uobject, struct thread *thread)
{
	struct destroy_record *record;

	record = open_with_stack(RECORD_DESTROY, sizeof(*record), SHALLOW * 2, object_stack_room(thread),
				 ROOM_CALLS, thread ? thread->pid : 0, thread ? thread->tid : 0);
	if (record) {
		record->uobject = uobject;
		send(record);
	}
}

__noinline int send_object(u64 uobject)
{
	struct process *process = this_process();
	struct thread *thread = process ? this_thread(process) : NULL;
	struct pt_regs *regs = user_regs();
	u64 args[6] = SYSCALL_ARGS(regs), user_handle;
	struct commit_record *record;
	u32 type;

	if (!process)
		return send_candidate(TRIGGER_RDMA);
	if (!thread)
		return 0;
	/* Of PDs, address handles and the like, only those that pinned memory are reported. */
	type = follow(uobject, &shared.core.type, 0);
	if (type && !thread->has_pinned && !table_of(follow(uobject, &shared.core.driver, 0), type))
		return 0;
	thread->has_pinned = false;
	record = open_with_stack(RECORD_COMMIT, sizeof(*record), DEEP, object_stack_room(thread), ROOM_CALLS,
				 thread->pid, thread->tid);
	if (!record)
		return 0;
	describe(&record->object, uobject, process);
	/* The command is an ioctl or a write, on the uverbs file. */
	record->object.special = BPF_CORE_READ(open_file(current(), args[0]), f_inode, i_rdev);
	user_handle = record->object.user_handle;
	send_now(record);
	if (user_handle && (!type || type == OBJECT_CQ || type == OBJECT_QP || type == OBJECT_SRQ || type == OBJECT_WQ))
		watch_provider(process, thread->tid, uobject, user_handle);
	return 0;
}

/* alloc_commit_idr_uobject(uobj) */
ON_ENTRY(commit, 1)
{
	send_object(scalar(first));
}

/* destroy_hw_idr_uobject(uobj, why, attrs) */
ON_ENTRY(destroy, 3)
{
	struct thread *thread = traced_thread();

	if (thread && thread->destroying)
		count_unpaired();
	/* When a driver goes, its objects are destroyed by whoever removes it. */
	if ((u32)second == RDMA_REMOVE_DRIVER_REMOVE)
		send_destroy(scalar(first), NULL);
	else if (thread)
		thread->destroying = scalar(first);
}

ON_RETURN(destroyed, 3)
{
	struct process *process = this_process();
	struct thread *thread = known_thread();

	if (!process || !thread || !thread->destroying)
		return;
	if (!(int)result) {
		forget_provider(process, thread->destroying);
		send_destroy(thread->destroying, thread);
	}
	thread->destroying = 0;
}

/* The commands that change an object in place name it only by a handle in their request. */
static __always_inline void begin_change(u64 attrs, u32 handle_offset)
{
	struct thread *thread = traced_thread();

	if (!thread)
		return;
	thread->changing.file = follow(attrs, &shared.core.attrs_file, 0);
	thread->changing.handle = user_word(follow(attrs, &shared.core.attrs_request, 0) + handle_offset);
}

/* ib_uverbs_resize_cq(attrs) and ib_uverbs_rereg_mr(attrs): the handle follows the response's address. */
ON_ENTRY(resize, 1)
{
	begin_change(scalar(first), 8);
}

/* ib_uverbs_modify_srq(attrs) */
ON_ENTRY(modify_srq, 1)
{
	begin_change(scalar(first), 0);
}

ON_RETURN(changed, 1)
{
	struct thread *thread = known_thread();
	u64 file, uobject;

	if (!thread)
		return;
	file = thread->changing.file;
	thread->changing.file = 0;
	if ((int)result || !file)
		return;
	uobject = xarray_entry((void *)file + shared.core.file_idr, thread->changing.handle);
	if (uobject)
		send_object(uobject);
}

/* ib_umem_get(device, addr, size, access) */
ON_ENTRY(pin, 4)
{
	struct thread *thread = traced_thread();

	if (thread && thread->pin.began)
		count_unpaired();
	if (thread)
		thread->pin = (typeof(thread->pin)){ second, third, fourth, bpf_ktime_get_ns(), fault_counter(current()) };
}

static __always_inline u64 memlock_limit(struct task_struct *task)
{
	const struct cred *cred = BPF_CORE_READ(task, cred);
	u64 capabilities = kernel_word((u64)cred + bpf_core_field_offset(struct cred, cap_effective));

	if (capabilities >> CAP_IPC_LOCK & 1 && !BPF_CORE_READ(cred, user_ns, level))
		return ~0ULL;
	return BPF_CORE_READ(task, signal, rlim[RLIMIT_MEMLOCK].rlim_cur);
}

static __always_inline void finish_pin(struct pin_record *record, struct thread *thread, s64 result, bool frames_follow)
{
	if (!record)
		return;
	record->frames_follow = frames_follow;
	record->address = thread->pin.address;
	record->bytes = thread->pin.bytes;
	record->access = (u32)thread->pin.access;
	record->result = result;
	record->duration = record->head.time - thread->pin.began;
	record->faults = fault_counter(current()) - thread->pin.faults;
	record->in_user_namespace = BPF_CORE_READ(current(), cred, user_ns, level);
	record->limit = memlock_limit(current());
	record->pinned_pages = BPF_CORE_READ(current(), mm, pinned_vm.counter);
	send(record);
}

static __always_inline void end_pin(s64 result)
{
	const u32 size = sizeof(struct pin_record);
	struct thread *thread = known_thread();

	if (!thread || !thread->pin.began)
		return;
	if ((u64)result >= -MAX_ERRNO) {
		thread->control.pin_error = -result;
		finish_pin(open_with_stack(RECORD_PIN, size, DEEP, ROOM_RARE_STACKS, ROOM_CALLS, thread->pid, thread->tid),
			   thread, result, false);
	} else {
		struct process *process = this_process();
		bool small = mark_pinned(process, thread->pin.address, thread->pin.bytes);

		thread->has_pinned = true;
		mark_data(process, thread->pin.address, thread->pin.bytes);
		finish_pin(open_record(RECORD_PIN, size, ROOM_CALLS, thread->pid, thread->tid), thread, result, small);
		/* A mark is sure to stay only if it is made after its record. */
		mark_pinned(process, thread->pin.address, thread->pin.bytes);
		mark_data(process, thread->pin.address, thread->pin.bytes);
		send_frames(process, thread->pin.address, thread->pin.bytes, MOMENT_PIN);
	}
	thread->pin.began = 0;
}

ON_RETURN(pinned, 4)
{
	end_pin(result);
}

/* ib_umem_get_peer(device, addr, size, access, peer_flags), which does not call ib_umem_get. */
ON_RETURN(pinned_peer, 5)
{
	end_pin(result);
}

/* ib_umem_release(umem) */
ON_ENTRY(unpin, 1)
{
	struct thread *thread = known_thread();
	struct process *process = thread ? this_process() : NULL;
	struct unpin_record *record;
	u64 umem = scalar(first);

	if (!thread || !umem)
		return;
	if (process) {
		send_frames(process, follow(umem, &shared.core.umem_address, 0), follow(umem, &shared.core.umem_length, 0), MOMENT_CALL);
		process->unpins++;
	}
	record = open_record(RECORD_UNPIN, sizeof(*record), ROOM_CALLS, thread->pid, thread->tid);
	if (record) {
		record->umem = umem;
		record->pinned_pages = BPF_CORE_READ(current(), mm, pinned_vm.counter);
		record->destroying = thread->destroying;
		send(record);
	}
}

/* ib_uverbs_mmap(file, vma). A provider maps its registers before it allocates any ring. */
ON_ENTRY(map, 2)
{
	struct process *process = this_process();
	struct thread *thread = process ? this_thread(process) : NULL;

	if (!process)
		send_candidate(TRIGGER_RDMA);
	if (!process || !thread)
		return;
	thread->vma = scalar(second);
	thread->driver = follow((u64)BPF_CORE_READ((struct file *)scalar(first), private_data), &shared.core.file_driver, 0);
	mark_code(process, leaf_caller(user_regs()));
}

ON_RETURN(mapped, 2)
{
	struct thread *thread = known_thread();
	struct vm_area_struct *vma;
	u64 start;

	if (!thread || !thread->vma)
		return;
	vma = (void *)thread->vma;
	thread->vma = 0;
	thread->mapped_uverbs = !(int)result;
	if (bpf_core_field_exists(vma->vm_flags))
		thread->dont_copy = BPF_CORE_READ(vma, vm_flags) & VM_DONTCOPY;
	start = BPF_CORE_READ(vma, vm_start);
	mark_data(this_process(), start, BPF_CORE_READ(vma, vm_end) - start);
}
