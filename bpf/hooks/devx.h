// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The firmware commands with which a program builds and connects queues through DEVX. The kernel
 * keeps nothing of them. The hook is on the copying of the reply, in the RDMA core, because a hook
 * in the driver would hold its module, or be lost unnoticed if the module were loaded again.
 */
#pragma once

#include "functions.h"
#include "walker.h"

#define RDMA_VERBS_IOCTL 0xc0181b01
#define RDMA_DRIVER_OF_DEVX 1
#define OBJECT_DEVX_OBJ (DRIVER_TYPES + 1)
#define METHOD_DEVX_OBJ_CREATE 0x1000
#define METHOD_DEVX_OBJ_MODIFY 0x1002
#define ATTR_DEVX_COMMAND 0x1001	/* in both methods */
#define MAX_DEVX_ATTRS 4

/* struct ib_uverbs_ioctl_hdr and struct ib_uverbs_attr, which are ABI. */
struct ioctl_header { u16 length, object, method, attrs; u64 reserved; u32 driver, reserved2; };
struct ioctl_attr { u16 id, length; u32 flags; u64 data; };

/* Zeros follow the end of a shorter command. The record of a creation comes just before its commit. */
struct devx_record {
	struct head head;
	u64 file;
	u8 command[272];
};

/* uverbs_copy_to(attrs, index, from, size). Linux 6.12 lets no fentry program read "from", a const void *. */
ON_ENTRY(reply, 1)
{
	struct thread *thread = traced_thread();
	struct devx_record *record;
	struct ioctl_header header;
	struct ioctl_attr attr = {};
	struct pt_regs *regs;
	u64 length;

	if (!thread)
		return;
	regs = user_regs();
	u64 args[6] = SYSCALL_ARGS(regs);

	if ((u32)args[1] != RDMA_VERBS_IOCTL)
		return;
	bpf_probe_read_user(&header, sizeof(header), (void *)args[2]);
	if (header.driver != RDMA_DRIVER_OF_DEVX || header.object != OBJECT_DEVX_OBJ ||
	    (header.method != METHOD_DEVX_OBJ_CREATE && header.method != METHOD_DEVX_OBJ_MODIFY))
		return;
	for (u32 i = 0; i < MAX_DEVX_ATTRS && i < header.attrs && attr.id != ATTR_DEVX_COMMAND; i++)
		bpf_probe_read_user(&attr, sizeof(attr), (void *)args[2] + sizeof(header) + i * sizeof(attr));
	if (attr.id != ATTR_DEVX_COMMAND)
		return;

	record = open_record(RECORD_DEVX, sizeof(*record), ROOM_CALLS, thread->pid, thread->tid);
	if (!record)
		return;
	record->file = follow(scalar(first), &shared.core.attrs_file, 0);
	__builtin_memset(record->command, 0, sizeof(record->command));
	length = attr.length;
	if (length > sizeof(record->command))
		length = sizeof(record->command);
	bpf_probe_read_user(record->command, length, (void *)attr.data);
	send(record);
}
