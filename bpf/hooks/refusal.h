// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What stood in the way of a control call that failed. It is read before the call returns, since
 * the program will change its mappings or exit long before user space could look.
 */
#pragma once

#include "cgroup_limits.h"
#include "devx.h"
#include "files.h"
#include "mappings.h"
#include "paging.h"
#include "rdma.h"

#define MAPPING_READ 0x1
#define MAPPING_WRITE 0x2
#define MAPPING_SHARED 0x80	/* VM_MAYSHARE */
#define MAPPING_OF_DEVICE (0x400 | 0x4000)	/* VM_PFNMAP and VM_IO */
#define IS_REGULAR_FILE(mode) (((mode) & 0170000) == 0100000)
#define MAGIC_OF_TMPFS 0x01021994
#define WRITING_ACCESS (1 | 2 | 8 | 16)	/* as ib_access_writable */
#define BAD_ADDRESS 14	/* EFAULT */
#define NOT_SUPPORTED 95	/* EOPNOTSUPP, which a file on DAX gets */

/* A search takes this many steps, squared, and so stops after 1,024 mappings or pages. */
#define SEARCH_RUN 32

/* The attributes of the methods that create a queue. */
#define ATTR_CQ_ENTRIES 1
#define ATTR_SRQ_DEPTH 5
#define ATTR_SRQ_SGES 6
#define ATTR_QP_CAPACITY 8
#define MAX_CREATE_ATTRS 16

/* The first page that cannot be pinned. vm_end is 0 in a hole. */
struct obstacle {
	u64 address, entry;
	u64 vm_start, vm_end, vm_flags;
	u64 offset, file_bytes;
	u32 mode;	/* of its file, or 0 */
	bool found;
	u8 file_system[16];
};

struct refusal_record {
	struct head head;
	struct obstacle obstacle;
	u64 device_limits[DEVICE_LIMITS];
	u32 sizes[4];	/* that a method asked for: a CQ's entries, an SRQ's depth and SGEs, or the start of a QP's capacity */
	u64 memory_pages, used_pages, peak_pages;	/* of memory_cgroup */
	s64 object_limit;	/* of rdma_cgroup; -1 if none has been reached */
	u32 exit_code;	/* of the process, if it is ending */
	bool out_of_memory;
	u8 memory_cgroup[64], rdma_cgroup[64];
};

/* What a search looks for. */
#define SEEK_UNREADABLE 0
#define SEEK_UNWRITABLE 1
#define SEEK_SHARED_FILE 2	/* a mapping that only some kernels refuse */
#define SEEK_ABSENT 3

/* The next address to look at, or the same one if it is what is sought. */
__noinline u64 pass(u64 address, u32 sought)
{
	struct vm_area_struct___found *vma;
	struct inode *inode;
	u64 flags, end, page = 1ULL << page_shift, offset, file_end, magic;

	if (sought == SEEK_ABSENT)
		return page_entry(address) & 1 ? address + page : address;
	vma = (void *)mapping_at(address);
	flags = BPF_CORE_READ(vma, vm_flags);
	end = BPF_CORE_READ(vma, vm_end);
	inode = BPF_CORE_READ(vma, vm_file, f_inode);
	if (!vma)
		return address;
	if (sought == SEEK_SHARED_FILE) {
		magic = BPF_CORE_READ(inode, i_sb, s_magic);
		return !(flags & MAPPING_SHARED) || (flags & MAPPING_WRITE && (magic == MAGIC_OF_TMPFS || magic == HUGETLBFS_MAGIC)) ? end : address;
	}
	if (flags & MAPPING_OF_DEVICE || !(flags & (sought == SEEK_UNWRITABLE ? MAPPING_WRITE : MAPPING_READ)))
		return address;
	if (!IS_REGULAR_FILE(BPF_CORE_READ(inode, i_mode)))
		return end;
	offset = (BPF_CORE_READ(vma, vm_pgoff) << page_shift) + address - BPF_CORE_READ(vma, vm_start);
	file_end = (BPF_CORE_READ(inode, i_size) + page - 1) & -page;
	if (offset >= file_end)
		return address;
	return file_end - offset < end - address ? address + file_end - offset : end;
}

__noinline u64 pass_run(u64 address, u64 end, u32 sought)
{
	for (u32 i = 0; i < SEARCH_RUN && address < end; i++) {
		u64 next = pass(address, sought);

		if (next == address)
			break;
		address = next;
	}
	return address;
}

/* The first address that is sought, or where the search gave up, or at least end. */
__noinline u64 seek(u64 address, u64 end, u32 sought)
{
	for (u32 i = 0; i < SEARCH_RUN && address < end; i++) {
		u64 next = pass_run(address, end, sought);

		if (next == address)
			break;
		address = next;
	}
	return address;
}

__noinline u64 skip_if_present(u64 address, u64 step, u64 end)
{
	return address + step <= end && page_entry(address + step - 1) & 1 ? address + step : address;
}

/* A pin faults its pages in from the first on, so where it stopped, the present ones end. */
static __always_inline u64 first_absent(u64 address, u64 end)
{
	if (!shared.paging.levels)
		return end;
	address = seek(address, end, SEEK_ABSENT);
	if (pass(address, SEEK_ABSENT) == address)
		return address;
	for (int bit = 31; bit >= 0; bit--)
		address = skip_if_present(address, 1ULL << (bit + page_shift), end);
	return address;
}

/* The page of a range that a pin could not get, or at least end. */
static __always_inline u64 find_obstacle(u64 start, u64 end, bool writes)
{
	u32 sought = writes ? SEEK_UNWRITABLE : SEEK_UNREADABLE;
	u64 address = seek(start, end, sought), absent;

	if (address < end && pass(address, sought) == address)
		return address;
	absent = first_absent(start, end);
	address = seek(start, absent, SEEK_SHARED_FILE);
	return address < absent && pass(address, SEEK_SHARED_FILE) == address ? address : absent;
}

static __always_inline void describe_obstacle(struct obstacle *obstacle, struct thread *thread)
{
	const u64 page = 1ULL << page_shift;
	u64 end = (thread->pin.address + thread->pin.bytes + page - 1) & -page;
	u64 address = find_obstacle(thread->pin.address & -page, end, thread->pin.access & WRITING_ACCESS);
	struct vm_area_struct___found *vma = (void *)mapping_at(address);
	struct inode *inode = BPF_CORE_READ(vma, vm_file, f_inode);
	struct super_block___found *super = (void *)BPF_CORE_READ(inode, i_sb);

	/* In a tree that cannot be read, every address would look like a hole. The thread's stack is none. */
	obstacle->found = address < end && mapping_at(DIRECT(user_regs(), sp));
	obstacle->address = address;
	obstacle->entry = page_entry(address);
	obstacle->vm_start = BPF_CORE_READ(vma, vm_start);
	obstacle->vm_end = BPF_CORE_READ(vma, vm_end);
	obstacle->vm_flags = BPF_CORE_READ(vma, vm_flags);
	obstacle->offset = (BPF_CORE_READ(vma, vm_pgoff) << page_shift) + address - obstacle->vm_start;
	obstacle->file_bytes = BPF_CORE_READ(inode, i_size);
	obstacle->mode = BPF_CORE_READ(inode, i_mode);
	bpf_probe_read_kernel_str(obstacle->file_system, sizeof(obstacle->file_system), BPF_CORE_READ(super, s_type, name));
}

/* The data of an attribute of the method at header, or 0. */
__noinline u64 attr_data(u64 header, u32 id)
{
	struct ioctl_header method;
	u64 attr = header + sizeof(method);

	bpf_probe_read_user(&method, sizeof(method), (void *)header);
	for (u32 i = 0; i < MAX_CREATE_ATTRS && i < method.attrs; i++, attr += sizeof(struct ioctl_attr))
		if ((u16)user_word(attr) == id)
			return user_word(attr + __builtin_offsetof(struct ioctl_attr, data));
	return 0;
}

static __always_inline void read_sizes(struct refusal_record *record)
{
	struct pt_regs *regs = user_regs();
	u64 args[6] = SYSCALL_ARGS(regs);
	struct ioctl_header method;

	if ((u32)args[1] != RDMA_VERBS_IOCTL || bpf_probe_read_user(&method, sizeof(method), (void *)args[2]))
		return;
	if (method.object == OBJECT_QP) {
		bpf_probe_read_user(record->sizes, sizeof(record->sizes), (void *)attr_data(args[2], ATTR_QP_CAPACITY));
	} else if (method.object == OBJECT_CQ || method.object == OBJECT_SRQ) {
		record->sizes[0] = attr_data(args[2], method.object == OBJECT_CQ ? ATTR_CQ_ENTRIES : ATTR_SRQ_DEPTH);
		record->sizes[1] = attr_data(args[2], ATTR_SRQ_SGES);
	}
}

static __always_inline void read_limits(struct refusal_record *record, u64 file)
{
	struct mem_cgroup___limits *memory = (void *)tightest_memory_cgroup();
	u64 device = follow(file, &shared.core.limits.device, 0) + shared.core.limits.cgroup_device;
	u64 full = full_rdma_cgroup(device);

	for (u32 i = 0; i < DEVICE_LIMITS; i++)
		record->device_limits[i] = follow(file, &shared.core.limits.most[i], 0);
	record->object_limit = reached_object_limit(full, device);
	name_cgroup(record->rdma_cgroup, sizeof(record->rdma_cgroup), full);
	if (HAS_CONTROLLER(memory_cgrp_id___limits)) {
		record->memory_pages = BPF_CORE_READ(memory, memory.max);
		record->used_pages = BPF_CORE_READ(memory, memory.usage.counter);
		record->peak_pages = BPF_CORE_READ(memory, memory.watermark);
		name_cgroup(record->memory_cgroup, sizeof(record->memory_cgroup), (u64)memory);
	}
}

/* The record of the call's end comes next. With its hook this is seven frames deep, and BPF allows eight. */
__noinline int send_refusal(struct thread *thread)
{
	struct signal_struct___victim *signal = (void *)BPF_CORE_READ(current(), signal);
	struct refusal_record *record;

	if (!thread || !(record = open_record(RECORD_REFUSAL, sizeof(*record), ROOM_CALLS, thread->pid, thread->tid)))
		return 0;
	__builtin_memset(&record->obstacle, 0, sizeof(*record) - sizeof(record->head));
	record->exit_code = BPF_CORE_READ(current(), signal, group_exit_code);
	record->out_of_memory = BPF_CORE_READ(signal, oom_mm);
	if (thread->control.pin_error == BAD_ADDRESS || thread->control.pin_error == NOT_SUPPORTED)
		describe_obstacle(&record->obstacle, thread);
	read_sizes(record);
	read_limits(record, thread->control.file);
	send(record);
	return 0;
}
