// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The calls that create, change and destroy RDMA objects. All enter through two functions. Their
 * requests are ABI, so this needs none of the RDMA types. driver.ParseControl reads them.
 */
#pragma once

#include "delays.h"
#include "devx.h"
#include "refusal.h"
#include "tasks.h"

#define SIGKILL_PENDING (1 << 8)
#define COMMAND_EXTENDED 0x80000000
#define WRITE_HEADER_BYTES 8
#define EXTENDED_HEADER_BYTES 16
#define NO_COMMAND 0xff
#define REQUEST_BYTES 72
#define MAX_ATTRS 16

/* enum ib_uverbs_write_cmds, by the bit. */
#define CREATING_COMMANDS (1ULL << 9 | 1ULL << 11 | 1ULL << 18 | 1ULL << 19 | 1ULL << 24 | 1ULL << 32 | 1ULL << 33 | \
			   1ULL << 39 | 1ULL << 40 | 1ULL << 52)
#define DESTROYING_COMMANDS (1ULL << 13 | 1ULL << 20 | 1ULL << 27 | 1ULL << 35 | 1ULL << 54)
#define MODIFYING_COMMANDS (1ULL << 26 | 1ULL << 53 | 1ULL << 57)

/* enum uverbs_default_objects, by the bit: CQ, QP, SRQ, MR and WQ. */
#define CONTROLLED_OBJECTS (1 << 3 | 1 << 4 | 1 << 5 | 1 << 7 | 1 << 12)
#define OBJECT_DEVICE 0
#define OBJECT_MR 7
#define OBJECT_DEVX_UMEM (DRIVER_TYPES + 2)
#define METHOD_INVOKE_WRITE 0
#define METHOD_ADVISE_MR 2
#define METHOD_QUERY_MR 3
#define ATTR_CORE_IN 0
#define ATTR_WRITE_COMMAND 2
#define MAX_WRITE_ATTRS 5

/* A call has begun. The commit and destroy records that it leads to have no stack if this has one. */
struct control_record {
	struct head head;
	u64 file, pinned_pages;
	u32 special;
	u32 command;	/* NO_COMMAND for a method, which object and method give */
	u16 object, method;
	u32 attr_count;
	u8 request[REQUEST_BYTES];	/* the start of a command's struct, or of a DEVX firmware command */
	struct ioctl_attr attrs[MAX_ATTRS];
};

struct control_end_record {
	struct head head;
	s64 result;
	u64 duration, faults, pinned_pages;
	bool killed;
};

/* What the two entries find of a call. */
struct located_request {
	u64 file;
	u64 address, bytes;	/* of the request */
	u64 attrs;
	u32 attr_count, command;
	u16 object, method;
};

/* The room for the stack of a command, or NO_STACK for one that is not reported. */
static __always_inline enum room command_room(u32 command)
{
	u64 bit = command < 64 ? 1ULL << command : 0;

	if (bit & (CREATING_COMMANDS | DESTROYING_COMMANDS))
		return ROOM_SETUP_STACKS;
	return bit & MODIFYING_COMMANDS ? ROOM_ROUTINE_STACKS : NO_STACK;
}

static __always_inline enum room method_room(struct ioctl_header *header)
{
	bool devx = header->driver == RDMA_DRIVER_OF_DEVX;

	if (header->object == OBJECT_MR && (header->method == METHOD_ADVISE_MR || header->method == METHOD_QUERY_MR))
		return NO_STACK;
	if (header->object < 32)
		return CONTROLLED_OBJECTS >> header->object & 1 ? ROOM_SETUP_STACKS : NO_STACK;
	if (devx && header->object == OBJECT_DEVX_OBJ && header->method >= METHOD_DEVX_OBJ_MODIFY)
		return header->method == METHOD_DEVX_OBJ_MODIFY ? ROOM_ROUTINE_STACKS : NO_STACK;
	return devx && (header->object == OBJECT_DEVX_OBJ || header->object == OBJECT_DEVX_UMEM) ? ROOM_SETUP_STACKS : NO_STACK;
}

static __always_inline void begin_control(struct thread *thread, struct located_request *call, enum room stack_room)
{
	struct file *file = (void *)call->file;
	struct control_record *record;
	u64 bytes = call->bytes, count = call->attr_count;

	record = open_with_stack(RECORD_CONTROL, sizeof(*record), DEEP, stack_room, ROOM_CALLS, thread->pid, thread->tid);
	if (!record)
		return;
	record->file = (u64)BPF_CORE_READ(file, private_data);
	record->special = BPF_CORE_READ(file, f_inode, i_rdev);
	record->pinned_pages = BPF_CORE_READ(current(), mm, pinned_vm.counter);
	record->command = call->command;
	record->object = call->object;
	record->method = call->method;
	__builtin_memset(record->request, 0, sizeof(record->request));
	bytes = bytes < REQUEST_BYTES ? bytes : REQUEST_BYTES;
	barrier_var(bytes);
	if (bytes <= REQUEST_BYTES)
		bpf_probe_read_user(record->request, bytes, (void *)call->address);
	count = count < MAX_ATTRS ? count : MAX_ATTRS;
	record->attr_count = count;
	bytes = count * sizeof(struct ioctl_attr);
	barrier_var(bytes);
	if (bytes <= sizeof(record->attrs))
		bpf_probe_read_user(record->attrs, bytes, (void *)call->attrs);
	thread->control.has_stack = record->head.flags & HEAD_HAS_STACK;
	thread->control.file = record->file;
	send(record);
	thread->control.request = call->address;
	thread->control.command = call->command;
	thread->control.pin_error = 0;
	thread->control.faults = fault_counter(current());
	thread->pin.bytes = 0;
	thread->control.began = bpf_ktime_get_ns();
	begin_delay(thread, thread->control.began);
}

/* The thread, if it is traced. It is in no call, whatever the last hook saw. */
static __always_inline struct thread *entering_thread(void)
{
	struct thread *thread = traced_thread();

	if (thread && thread->control.began) {
		count_unpaired();
		thread->control.began = 0;
		thread->control.has_stack = false;
	}
	return thread;
}

/* ib_uverbs_write(file, buffer, count, position). Soft-RoCE and siw also ring their doorbells through it. */
ON_ENTRY(write_command, 3)
{
	struct thread *thread = entering_thread();
	struct located_request call = {};
	u32 command, skip;

	if (!thread)
		return;
	call.address = scalar(second);
	command = user_word(call.address);
	skip = WRITE_HEADER_BYTES + (command & COMMAND_EXTENDED ? EXTENDED_HEADER_BYTES : 0);
	call.command = command & ~COMMAND_EXTENDED;
	if (!command_room(call.command) || third < skip)
		return;
	call.file = scalar(first);
	call.address += skip;
	call.bytes = third - skip;
	begin_control(thread, &call, command_room(call.command));
}

/* The address of the attribute with an id among the first few, or 0. */
__noinline u64 find_attr(u64 attrs, u32 count, u32 id)
{
	for (u32 i = 0; i < MAX_WRITE_ATTRS && i < count; i++)
		if ((u16)user_word(attrs + i * sizeof(struct ioctl_attr)) == id)
			return attrs + i * sizeof(struct ioctl_attr);
	return 0;
}

/* ib_uverbs_ioctl(file, number, header). libibverbs sends its commands this way too, if the kernel lets it. */
ON_ENTRY(ioctl_method, 3)
{
	struct thread *thread = entering_thread();
	struct located_request call = { .command = NO_COMMAND };
	struct ioctl_header header;
	struct ioctl_attr attr;
	enum room stack_room;
	u64 at;

	if (!thread || (u32)second != RDMA_VERBS_IOCTL || bpf_probe_read_user(&header, sizeof(header), (void *)third))
		return;
	call.attrs = third + sizeof(header);
	if (header.object == OBJECT_DEVICE && header.method == METHOD_INVOKE_WRITE) {
		bpf_probe_read_user(&attr, sizeof(attr), (void *)find_attr(call.attrs, header.attrs, ATTR_WRITE_COMMAND));
		call.command = attr.data & ~COMMAND_EXTENDED;
		stack_room = command_room(call.command);
	} else {
		call.object = header.object;
		call.method = header.method;
		call.attr_count = header.attrs;
		stack_room = method_room(&header);
	}
	if (!stack_room)
		return;
	at = find_attr(call.attrs, header.attrs, header.object == OBJECT_DEVX_OBJ ? ATTR_DEVX_COMMAND : ATTR_CORE_IN);
	bpf_probe_read_user(&attr, sizeof(attr), (void *)at);
	call.file = scalar(first);
	call.bytes = attr.length;
	/* What fits in the attribute is there, and not behind a pointer. */
	call.address = attr.length > sizeof(attr.data) ? attr.data : at + __builtin_offsetof(struct ioctl_attr, data);
	begin_control(thread, &call, stack_room);
}

static __always_inline bool is_killed(void)
{
	return BPF_CORE_READ((struct task_struct___signals *)current(), pending.signal.sig[0]) & SIGKILL_PENDING;
}

/* A thread that is killed returns from its call too, with that signal pending. */
static __always_inline void end_control(s64 result)
{
	struct thread *thread = known_thread();
	struct control_end_record *record;
	u64 now, faults;

	if (!thread || !thread->control.began)
		return;
	now = bpf_ktime_get_ns();
	faults = fault_counter(current()) - thread->control.faults;
	end_delay(thread, now, thread->pin.bytes ? thread->pin.address + thread->pin.bytes / 2 : 0, faults);
	if (result < 0 || is_killed())
		send_refusal(thread);
	record = open_with_stack(RECORD_CONTROL_END, sizeof(*record), DEEP,
				 result < 0 && !thread->control.has_stack ? ROOM_RARE_STACKS : NO_STACK, ROOM_CALLS, thread->pid, thread->tid);
	if (record) {
		/* Its pins are matched to it by its start, which is this less the duration. */
		record->head.time = now;
		record->result = result;
		record->duration = now - thread->control.began;
		record->faults = faults;
		record->pinned_pages = BPF_CORE_READ(current(), mm, pinned_vm.counter);
		record->killed = is_killed();
		send(record);
	}
	thread->control.began = 0;
	thread->control.has_stack = false;
}

ON_RETURN(command_written, 4)
{
	end_control(result);
}

ON_RETURN(method_done, 3)
{
	end_control(result);
}
