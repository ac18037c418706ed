// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Memory system calls. Whichever mechanism runs the two handlers, they take the call's number and
 * arguments from the registers with which the thread entered the kernel.
 */
#pragma once

#include "advice_tally.h"
#include "budget.h"
#include "discovery.h"
#include "files.h"
#include "filter.h"
#include "frames.h"
#include "shm.h"
#include "waits.h"

#define ANNOUNCEMENT_MAGIC 0x7174726163653031ULL
#define PROT_EXEC 0x4
#define MAP_FIXED 0x10
#define MAP_ANONYMOUS 0x20
#define MREMAP_FIXED 2
#define PIDFS_MAGIC 0x50494446
#define ENOMEM 12
#define IOVEC_BYTES 16
#define MAX_IOVECS 1024

enum {
	MADV_SEQUENTIAL = 2, MADV_DONTNEED = 4, MADV_FREE = 8, MADV_REMOVE = 9, MADV_DONTFORK = 10, MADV_DOFORK = 11,
	MADV_KEEPONFORK = 19, MADV_PAGEOUT = 21, MADV_DONTNEED_LOCKED = 24, MADV_GUARD_INSTALL = 102,
};

/* The result of the munmap call that the thread reported as it began. */
struct unmapped_record {
	struct head head;
	s64 result;
	u64 address, bytes;
	u64 began, duration;
};

/* A switch would have the verifier go through what follows once for each call. */
static const u8 calls_by_number[] = {
	[NR_MMAP] = CALL_MMAP, [NR_MUNMAP] = CALL_MUNMAP, [NR_MREMAP] = CALL_MREMAP, [NR_BRK] = CALL_BRK,
	[NR_MADVISE] = CALL_MADVISE, [NR_PROCESS_MADVISE] = CALL_PROCESS_MADVISE,
	[NR_MLOCK] = CALL_MLOCK, [NR_MLOCK2] = CALL_MLOCK, [NR_MLOCKALL] = CALL_MLOCKALL,
	[NR_SHMAT] = CALL_SHMAT, [NR_SHMDT] = CALL_SHMDT, [NR_MSYNC] = CALL_MSYNC,
	[NR_MPROTECT] = CALL_MPROTECT, [NR_PKEY_MPROTECT] = CALL_MPROTECT,
	[NR_EXIT_GROUP] = CALL_EXIT, [NR_CLONE] = CALL_CLONE, [NR_CLONE3] = CALL_CLONE,
#ifdef __TARGET_ARCH_x86
	[NR_FORK] = CALL_CLONE,
#endif
};

static __always_inline enum call call_of(u64 number)
{
	barrier_var(number);
	return number < sizeof(calls_by_number) ? calls_by_number[number] : CALL_NONE;
}

static __always_inline bool is_reported_on_return(enum call call)
{
	return call != CALL_NONE && call != CALL_MSYNC && call != CALL_CLONE && call != CALL_EXIT;
}

static __always_inline void finish_call(struct call_record *record, struct thread *thread, enum call call, s64 result)
{
	struct entry *entry = &thread->syscall;

	if (!record)
		return;
	record->call = call;
	__builtin_memcpy(record->args, entry->args, sizeof(record->args));
	record->result = result;
	record->began = entry->began;
	record->duration = entry->duration;
	record->faults = own_faults() - entry->faults;
	record->before = entry->before;
	record->map_count = OWN_MM(map_count);
	/* The file of new code must be read before it is deleted or unmounted. */
	if (call == CALL_MMAP && entry->args[2] & PROT_EXEC && !(entry->args[3] & MAP_ANONYMOUS))
		send_now(record);
	else
		send(record);
}

__noinline int send_call(struct thread *thread, enum call call, s64 result, enum room stack_room)
{
	if (thread)
		finish_call(fill_head_on_return(reserve_either(RECORD_CALL, sizeof(struct call_record), DEEP, stack_room, ROOM_CALLS,
							       thread->tid), thread), thread, call, result);
	return 0;
}

static __always_inline enum room routine_room(struct process *process)
{
	return has_buffers(process) ? ROOM_ROUTINE_STACKS : NO_STACK;
}

/* The room for the stack of a call that takes the pages of a range away. */
__noinline enum room drop_room(struct process *process, u64 address, u64 bytes)
{
	if (!process || !has_buffers(process))
		return NO_STACK;
	if (range_near_buffer(process, address, bytes))
		return ROOM_DROP_STACKS;
	return earns_stack(spend(&this_cpu()->drops)) ? ROOM_ROUTINE_STACKS : NO_STACK;
}

static __always_inline bool drops_pages(u32 advice)
{
	return advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE ||
	       advice == MADV_DONTNEED_LOCKED || advice == MADV_GUARD_INSTALL;
}

/* The room for the stack of a call that has returned. */
__noinline enum room stack_room_of(struct process *process, struct entry *entry, enum call call, s64 result)
{
	const u64 everything = ~0ULL;
	u64 *args;

	if (!process || !entry)
		return NO_STACK;
	args = entry->args;
	/* Only locked memory that becomes writable is populated, and no finding names another mprotect. */
	if (call == CALL_MPROTECT && own_faults() == entry->faults)
		return NO_STACK;
	/* libibverbs retries a DOFORK of unmapped memory page by page, and no finding names such a call. */
	if (call == CALL_MADVISE && args[2] == MADV_DOFORK && result == -ENOMEM)
		return routine_room(process);
	if (result < 0)
		return ROOM_RARE_STACKS;
	switch (call) {
	case CALL_MADVISE:
		/* This comes before the first buffer. */
		if (args[2] == MADV_DONTFORK)
			return ROOM_SETUP_STACKS;
		return drops_pages(args[2]) ? drop_room(process, args[0], args[1]) : routine_room(process);
	case CALL_PROCESS_MADVISE:
		return drops_pages(args[3]) ? drop_room(process, 0, everything) : routine_room(process);
	case CALL_MREMAP:
		return args[3] & MREMAP_FIXED ? drop_room(process, 0, everything) : drop_room(process, args[0], args[1]);
	case CALL_SHMAT: case CALL_SHMDT:
		return drop_room(process, 0, everything);
	case CALL_BRK:
		/* A brk that fails returns the old break. */
		if (result < args[0])
			return ROOM_RARE_STACKS;
		return result < entry->before ? drop_room(process, result, entry->before - result) : NO_STACK;
	default:
		return routine_room(process);
	}
}

static __always_inline bool copy_slot(struct process *process, struct slot *slot, u64 address)
{
	bool copied = !bpf_probe_read_user(slot, sizeof(*slot), (void *)address);

	if (slot->state)
		mark_data(process, slot->address, slot->bytes);
	return copied;
}

__noinline int send_one_slot(struct process *process, struct thread *thread, u64 address)
{
	struct one_slot_record *record;

	if (!process || !thread)
		return 0;
	record = open_with_stack(RECORD_ONE_SLOT, sizeof(*record), SHALLOW, ROOM_SETUP_STACKS, ROOM_CALLS, thread->pid, thread->tid);
	if (!record)
		return 0;
	record->address = copy_slot(process, &record->slot, address) ? address : 0;
	send_for_warming(record);
	return 0;
}

__noinline int send_announcement(struct process *process, struct thread *thread, u64 first, u64 count)
{
	struct announcement_record *record;

	if (!process || !thread || count < 1 || count > MAX_SLOTS)
		return 0;
	record = open_with_stack(RECORD_ANNOUNCEMENT, sizeof(*record), SHALLOW, ROOM_SETUP_STACKS, ROOM_CALLS,
				 thread->pid, thread->tid);
	if (!record)
		return 0;
	record->first = first;
	record->count = count;
	for (u32 i = 0; i < MAX_SLOTS && i < count; i++)
		if (!copy_slot(process, &record->slots[i], first + i * sizeof(struct slot)))
			record->count = 0;
	send_for_warming(record);
	return 0;
}

/* Pages that the kernel put under a pin, with no fault, must be seen before a call takes them away. */
__noinline int send_frames_before(struct process *process, struct entry *entry, enum call call)
{
	const u64 unknown_length = 1ULL << REGION_SHIFT;
	u64 start, bytes = 0;

	if (!process || !entry)
		return 0;
	start = entry->args[0];
	switch (call) {
	case CALL_MREMAP:
		if (entry->args[3] & MREMAP_FIXED)
			send_frames(process, entry->args[4], entry->args[2], MOMENT_CALL);
		bytes = entry->args[1];
		break;
	case CALL_MUNMAP: bytes = entry->args[1]; break;
	case CALL_MMAP: bytes = entry->args[3] & MAP_FIXED ? entry->args[1] : 0; break;
	case CALL_MADVISE: bytes = drops_pages(entry->args[2]) || entry->args[2] == MADV_PAGEOUT ? entry->args[1] : 0; break;
	case CALL_BRK: bytes = start && start < entry->before ? entry->before - start : 0; break;
	case CALL_SHMAT: start = entry->args[1], bytes = start ? unknown_length : 0; break;
	case CALL_SHMDT: bytes = unknown_length; break;
	case CALL_EXIT: send_last_frames(process); break;
	default: break;
	}
	return bytes ? send_frames(process, start, bytes, MOMENT_CALL) : 0;
}

/* The pages that a call has filled in, or moved in. */
__noinline int send_frames_after(struct process *process, struct entry *entry, enum call call, s64 result)
{
	u64 start, bytes;

	if (!process || !entry || (call != CALL_MREMAP && own_faults() == entry->faults))
		return 0;
	switch (call) {
	case CALL_MREMAP: start = result, bytes = entry->args[2]; break;
	case CALL_MMAP: start = result, bytes = entry->args[1]; break;
	case CALL_SHMAT: start = result, bytes = entry->before; break;
	case CALL_MADVISE: case CALL_MLOCK: case CALL_MPROTECT: start = entry->args[0], bytes = entry->args[1]; break;
	case CALL_BRK: start = entry->before, bytes = result > start ? result - start : 0; break;
	default: start = 0, bytes = ~0ULL;
	}
	/* A negative start is the error of a call that failed. */
	return (s64)start < 0 ? 0 : send_frames(process, start, bytes, MOMENT_CALL);
}

static __always_inline bool takes_write_lock(enum call call, u64 advice)
{
	if (call == CALL_MADVISE)
		return advice <= MADV_SEQUENTIAL || (advice >= MADV_DONTFORK && advice <= MADV_KEEPONFORK);
	return call != CALL_PROCESS_MADVISE;
}

static __always_inline int begin_call(struct thread *thread, enum call call)
{
	thread->syscall.began = bpf_ktime_get_ns();
	begin_delay(thread, thread->syscall.began);
	if (takes_write_lock(call, thread->syscall.args[2]))
		expect_write_lock(thread);
	return 0;
}

/* Stops the clock of a call. Returns the room for its stack, if it needs one only for the time that it took. */
static __always_inline enum room end_call(struct thread *thread, enum call call, s64 result)
{
	u64 now = bpf_ktime_get_ns(), middle = 0;
	struct entry *entry = &thread->syscall;

	entry->duration = now - entry->began;
	if (call == CALL_MMAP)
		middle = result + entry->args[1] / 2;
	else if (call == CALL_MADVISE || call == CALL_MLOCK || call == CALL_MPROTECT)
		middle = entry->args[0] + entry->args[1] / 2;
	return end_delay(thread, now, middle, own_faults() - entry->faults) ? ROOM_ROUTINE_STACKS : NO_STACK;
}

static __always_inline int enter_call(enum call call)
{
	struct pt_regs *regs = user_regs();
	u64 args[6] = SYSCALL_ARGS(regs);
	struct process *process;
	struct thread *thread;

	if (call == CALL_MSYNC && args[3] != ANNOUNCEMENT_MAGIC)
		return 0;
	process = this_process();
	if (!process)
		return call == CALL_MSYNC ? send_candidate(TRIGGER_RDMA) : 0;
	/* A 32-bit program numbers its calls in another way. */
	if (process->is_32_bit || !(thread = this_thread(process)))
		return 0;
	if (thread->call)
		count_unpaired();
	thread->paired = true;
	thread->call = is_reported_on_return(call) ? call : CALL_NONE;
	thread->mapped_uverbs = thread->dont_copy = false;
	__builtin_memcpy(thread->syscall.args, args, sizeof(args));
	thread->syscall.duration = 0;
	thread->syscall.faults = own_faults();
	thread->syscall.before = call == CALL_BRK ? OWN_MM(brk) : 0;

	if (has_pins(process))
		send_frames_before(process, &thread->syscall, call);
	if (call == CALL_EXIT)
		note_ending(process);
	if (call == CALL_MSYNC && args[5] == 1)
		send_one_slot(process, thread, args[4]);
	else if (call == CALL_MSYNC)
		send_announcement(process, thread, args[4], args[5]);
	/* By the time that munmap returns, another thread may have mapped the range again. */
	if (call == CALL_MUNMAP) {
		thread->syscall.began = bpf_ktime_get_ns();
		send_call(thread, call, 0, drop_room(process, args[0], args[1]));
	}
	/* The time of this hook is not the call's. */
	return thread->call || call == CALL_CLONE ? begin_call(thread, call) : 0;
}

/* The thread, if it was seen to enter this call. */
static __always_inline struct thread *returning_thread(enum call call)
{
	struct thread *thread = known_thread();
	enum call entered;

	if (!thread)
		return NULL;
	entered = thread->call;
	thread->call = CALL_NONE;
	if (entered != call && thread->paired)
		count_unpaired();
	return entered == call ? thread : NULL;
}

static __always_inline int leave_mmap(s64 result)
{
	struct thread *thread = returning_thread(CALL_MMAP);
	struct process *process = thread ? this_process() : NULL;
	enum room stack_room;
	u64 *args;

	if (!thread || !process)
		return 0;
	args = thread->syscall.args;
	stack_room = end_call(thread, CALL_MMAP, result);
	if (result >= 0 && !(args[3] & MAP_ANONYMOUS))
		send_file(thread, (u64)open_file(current(), args[4]), args[2] & PROT_EXEC);
	if (result == -ENOMEM)
		stack_room = ROOM_RARE_STACKS;
	else if (thread->mapped_uverbs)
		stack_room = ROOM_SETUP_STACKS;
	else if (args[3] & MAP_FIXED && range_near_buffer(process, args[0], args[1]))
		stack_room = ROOM_DROP_STACKS;
	send_call(thread, CALL_MMAP, result, stack_room);
	if (thread->mapped_uverbs)
		mark_data(process, result, args[1]);
	return has_pins(process) ? send_frames_after(process, &thread->syscall, CALL_MMAP, result) : 0;
}

static __always_inline u32 pidfd_target(s32 fd)
{
	struct file *file = open_file(current(), fd);

	/* Negative values name the caller. Since Linux 6.9 a pidfd keeps its pid in the inode. */
	if (fd < 0)
		return visible_pid(current());
	if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) == PIDFS_MAGIC)
		return visible_id(BPF_CORE_READ(file, f_inode, i_private));
	return visible_id(BPF_CORE_READ(file, private_data));
}

static __always_inline void send_vector(struct thread *thread, u64 vector, u64 count, const u32 capacity)
{
	struct vector_record *record = reserve(RECORD_VECTOR, sizeof(*record), capacity * IOVEC_BYTES, ROOM_CALLS);
	u64 bytes = count * IOVEC_BYTES;

	if (!record) {
		__sync_fetch_and_add(&shared.lost_records, 1);
		return;
	}
	record->head.pid = thread->pid;
	record->head.tid = thread->tid;
	record->head.time = thread->syscall.began;
	barrier_var(bytes);
	if (bytes <= capacity * IOVEC_BYTES)
		bpf_probe_read_user(record + 1, bytes, (void *)vector);
	send(record);
}

static __always_inline int send_unmapped(struct thread *thread, s64 result, enum room stack_room)
{
	struct unmapped_record *record = fill_head_on_return(reserve_either(RECORD_UNMAPPED, sizeof(*record), DEEP, stack_room,
									    ROOM_CALLS, thread->tid), thread);

	if (record) {
		record->result = result;
		record->address = thread->syscall.args[0];
		record->bytes = thread->syscall.args[1];
		record->began = thread->syscall.began;
		record->duration = thread->syscall.duration;
		send(record);
	}
	return 0;
}

/* Whether a madvise that has returned is one of those of advice_tally.h. */
static __always_inline bool is_routine_drop(struct process *process, struct entry *entry, s64 result)
{
	return !result && (entry->args[2] == MADV_DONTNEED || entry->args[2] == MADV_FREE) && own_faults() == entry->faults &&
	       !range_near_buffer(process, entry->args[0], entry->args[1]);
}

static __always_inline int leave_routine_drop(struct process *process, struct thread *thread)
{
	u32 spent = spend(&this_cpu()->drops);

	if (spent <= BUDGET_RECORDS && has_room(ROOM_ROUTINE_STACKS))
		return send_call(thread, CALL_MADVISE, 0, earns_stack(spent) ? routine_room(process) : NO_STACK);
	tally_advice(process, thread, thread->syscall.args[2] == MADV_FREE);
	return 0;
}

static __always_inline int leave_call(enum call call, s64 result)
{
	struct thread *thread = returning_thread(call);
	struct process *process = thread ? this_process() : NULL;
	enum room room_if_slow;
	struct entry *entry;

	if (!thread || !process)
		return 0;
	room_if_slow = end_call(thread, call, result);
	if (call == CALL_MUNMAP)
		return send_unmapped(thread, result, room_if_slow);
	entry = &thread->syscall;
	if (call == CALL_MADVISE && !room_if_slow && is_routine_drop(process, entry, result))
		return leave_routine_drop(process, thread);
	if (call == CALL_PROCESS_MADVISE) {
		entry->before = pidfd_target(entry->args[0]);
		if (entry->args[2] <= 16)
			send_vector(thread, entry->args[1], entry->args[2], 16);
		else if (entry->args[2] <= MAX_IOVECS)
			send_vector(thread, entry->args[1], entry->args[2], MAX_IOVECS);
	} else if (call == CALL_SHMAT && result >= 0) {
		u64 file = segment_file(entry->args[0]);

		entry->before = BPF_CORE_READ((struct file *)file, f_inode, i_size);
		send_file(thread, file, false);
	}
	send_call(thread, call, result, stack_room_of(process, entry, call, result) ?: room_if_slow);
	/* An announced buffer moves with its memory. */
	if (call == CALL_MREMAP && result > 0 && range_near_buffer(process, entry->args[0], entry->args[1]))
		mark_data(process, result, entry->args[2]);
	return has_pins(process) ? send_frames_after(process, entry, call, result) : 0;
}

static __always_inline enum call this_call(void)
{
	return call_of(DIRECT(user_regs(), REG_SYSCALL));
}

/* A function's return value comes after its arguments, and a system call's wrapper has one. */
SEC("fentry") int call_fentry(u64 *context) { return enter_call(this_call()), 0; }
SEC("fexit") int call_fexit(u64 *context) { return leave_call(this_call(), context[1]), 0; }
SEC("fexit") int mmap_fexit(u64 *context) { return leave_mmap(context[1]), 0; }

SEC("kprobe") int call_kprobe(struct pt_regs *regs) { return enter_call(this_call()), 0; }
SEC("kretprobe") int call_kretprobe(struct pt_regs *regs) { return leave_call(this_call(), KPROBE_RESULT(regs)), 0; }
SEC("kretprobe") int mmap_kretprobe(struct pt_regs *regs) { return leave_mmap(KPROBE_RESULT(regs)), 0; }

/* These two run for every system call on the host. */
SEC("raw_tp/sys_enter")
int sys_enter(u64 *context)
{
	enum call call = call_of(context[1]);

	return call ? enter_call(call) : 0;
}

SEC("raw_tp/sys_exit")
int sys_exit(u64 *context)
{
	enum call call = this_call();

	if (call == CALL_MMAP)
		return leave_mmap(context[1]);
	return is_reported_on_return(call) ? leave_call(call, context[1]) : 0;
}
