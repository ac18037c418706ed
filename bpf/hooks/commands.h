// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What user space asks of the kernel while tracing. The program is attached to nothing and runs
 * through BPF_PROG_RUN, in the tracer's own thread. A task is named by a descriptor of its folder
 * in /proc, which works across PID namespaces and cannot come to mean another task.
 */
#pragma once

#include "calls.h"
#include "processes.h"
#include "walker.h"

#define S_IFMT 0170000
#define S_IFCHR 0020000

static __always_inline struct task_struct *task_of(u32 folder)
{
	struct proc_inode *inode = container(BPF_CORE_READ(open_file(current(), folder), f_inode), struct proc_inode, vfs_inode);
	struct hlist_node *link = BPF_CORE_READ(inode, pid, tasks[0].first);

	return link ? container(link, struct task_struct, pid_links) : NULL;
}

/* A child gets its events early in the call, and shows in /proc only late. */
static __always_inline u64 cloning_since(struct task_struct *task)
{
	struct pt_regs *regs = regs_of(task);
	u64 key = (u64)task;
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);

	if (call_of(BPF_CORE_READ(regs, REG_SYSCALL)) != CALL_CLONE)
		return 0;
	return thread && thread->forked ? thread->forked : BPF_CORE_READ(task, start_time);
}

static __always_inline enum outcome inspect(struct task_struct *task)
{
	shared.task.coverage = coverage((u64)task);
	shared.task.mm = (u64)BPF_CORE_READ(task, mm);
	shared.task.pgd = (u64)BPF_CORE_READ(task, mm, pgd);
	shared.task.map_count = BPF_CORE_READ(task, mm, map_count);
	shared.task.cloning_since = cloning_since(task);
	shared.task.is_32_bit = is_32_bit(task);
	if (!shared.task.mm || BPF_CORE_READ(task, flags) & PF_EXITING)
		return OUTCOME_GONE;
	return shared.task.coverage & COVERAGE_UNSURE ? OUTCOME_AGAIN : OUTCOME_DONE;
}

static __always_inline enum outcome adopt(struct task_struct *task, u32 tgid)
{
	if (!add_process(task))
		return OUTCOME_NO;
	if (BPF_CORE_READ(task, signal, live.counter))
		return OUTCOME_DONE;
	/* It may have passed the exit hook a moment ago. */
	bpf_map_delete_elem(&processes, &tgid);
	return OUTCOME_GONE;
}

/* Whether a thread inherited this event before it had its program. Such copies come first in the list. */
static __always_inline enum outcome children_lack_program(u32 fd)
{
	u64 event = (u64)BPF_CORE_READ(open_file(current(), fd), private_data);
	u64 head = event + bpf_core_field_offset(struct perf_event, child_list), entry = head;

	for (u32 i = 0; i < 8; i++) {
		entry = kernel_word(entry);
		if (!entry || entry == head)
			break;
		if (!BPF_CORE_READ(container(entry, struct perf_event, child_list), prog))
			return OUTCOME_DONE;
	}
	return OUTCOME_NO;
}

/* Whether some thread has this event or a copy of it. Once none has, none can inherit it. */
static __always_inline enum outcome event_in_use(u32 fd)
{
	const int state_exit = -3;	/* PERF_EVENT_STATE_EXIT; the lower ones are as final */
	struct perf_event *event = BPF_CORE_READ(open_file(current(), fd), private_data);
	u64 head = (u64)event + bpf_core_field_offset(struct perf_event, child_list);

	return (int)BPF_CORE_READ(event, state) <= state_exit && kernel_word(head) == head ? OUTCOME_GONE : OUTCOME_DONE;
}

/* Answers with the ib_uverbs_file and the node's number, if the task has one open as fd. */
__noinline bool is_uverbs(u64 task, u32 fd)
{
	const u64 uverbs = 0x736272657675, six_letters = (1ULL << 48) - 1;
	struct file *file = open_file((void *)task, fd);

	if (!file || (BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFCHR ||
	    (kernel_word((u64)BPF_CORE_READ(file, f_path.dentry, d_name.name)) & six_letters) != uverbs)
		return false;
	shared.object.file = (u64)BPF_CORE_READ(file, private_data);
	shared.object.special = BPF_CORE_READ(file, f_inode, i_rdev);
	return true;
}

/* Looks at some descriptors from first on, and leaves in word the one to go on with. */
static __always_inline enum outcome next_uverbs(struct task_struct *task, u32 first)
{
	if (first >= BPF_CORE_READ(task, files, fdt, max_fds))
		return OUTCOME_NO;
	for (u32 i = 0; i < 64; i++) {
		shared.word = first + i + 1;
		if (is_uverbs((u64)task, first + i))
			return OUTCOME_DONE;
	}
	return OUTCOME_AGAIN;
}

/* Sends the process's tallies and, once faults are no longer seen to end, the thread's pending one. */
static __always_inline enum outcome flush(struct process *process, u32 tgid, u64 task, bool pending_too)
{
	struct thread *thread = pending_too ? bpf_map_lookup_elem(&threads, &task) : NULL;
	struct tally_record *record;

	if (thread)
		flush_fault(process, thread);
	if (!send_advice_tally(process))
		shared.has_advice_tallies = true;
	if (process->tally == process->tally_sent)
		return OUTCOME_DONE;
	record = reserve(RECORD_TALLY, sizeof(*record), 0, ROOM_ALL);
	if (!record)
		return OUTCOME_NO;
	/* The exit hook removes the process first. So if it is still there, its exit comes later in the ring. */
	if (!bpf_map_lookup_elem(&processes, &tgid)) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
		return OUTCOME_GONE;
	}
	record->head.pid = process->pid;
	record->head.tid = 0;
	record->head.time = bpf_ktime_get_ns();
	record->faults = process->tally_sent = process->tally;
	send(record);
	return OUTCOME_DONE;
}

/*
 * The registers end the kernel stack, whose size is a power of two that no type gives. This thread
 * is in the bpf call that runs the program, so its own registers are known.
 */
static __always_inline bool find_user_regs(void)
{
	const u64 prog_test_run = 10;

	if (HAS_DIRECT_READS) {
		user_regs_offset = as_number((void *)bpf_task_pt_regs(current())) - (u64)BPF_CORE_READ(current(), stack);
		return true;
	}
	for (u32 shift = 14; shift <= 18; shift++) {
		user_regs_offset = (1 << shift) - bpf_core_type_size(struct pt_regs);
		if (DIRECT(user_regs(), REG_SYSCALL) == NR_BPF && DIRECT(user_regs(), REG_FIRST) == prog_test_run)
			return true;
	}
	return false;
}

SEC("raw_tp")
int run_command(u64 *context)
{
	enum command command = context[0];
	u64 first = context[1], second = context[2], third = context[3];
	struct process *process, *other;
	struct task_struct *task;
	u32 tgid;

	switch (command) {
	case COMMAND_PEEK:
		if (second > sizeof(shared.page) || bpf_probe_read_kernel(shared.page, second, (void *)first))
			return OUTCOME_NO;
		return OUTCOME_DONE;
	case COMMAND_FIRST_PAGE:
		shared.word = (u64)BPF_CORE_READ(open_file(current(), first), f_mapping, i_pages.xa_head);
		return OUTCOME_DONE;
	case COMMAND_SELF:
		shared.pid_level = BPF_CORE_READ(current(), thread_pid, level);
		shared.task.pgd = (u64)BPF_CORE_READ(current(), mm, pgd);
		shared.word = bpf_ktime_get_ns();
		return find_user_regs() ? OUTCOME_DONE : OUTCOME_NO;
	case COMMAND_SPAWN:
		spawner = first ? bpf_get_current_task() : 0;
		return OUTCOME_DONE;
	case COMMAND_CHILDREN_LACK_PROGRAM:
		return children_lack_program(first);
	case COMMAND_EVENT_IN_USE:
		return event_in_use(first);
	default:
		break;
	}

	task = task_of(first);
	if (!task)
		return OUTCOME_GONE;
	tgid = BPF_CORE_READ(task, tgid);
	process = bpf_map_lookup_elem(&processes, &tgid);
	switch (command) {
	case COMMAND_INSPECT:
		return inspect(task);
	case COMMAND_ADOPT:
		return adopt(task, tgid);
	case COMMAND_FLUSH:
		return process ? flush(process, tgid, (u64)task, second) : OUTCOME_GONE;
	case COMMAND_MARK_DATA:
		mark_data(process, second, third);
		return OUTCOME_DONE;
	case COMMAND_MARK_PINNED:
		return mark_pinned(process, second, third) ? OUTCOME_DONE : OUTCOME_NO;
	case COMMAND_SEND_FRAMES:
		send_range(tgid, (u64)BPF_CORE_READ(task, mm, pgd), second, third, MOMENT_SURVEY);
		return OUTCOME_DONE;
	case COMMAND_MARK_CODE:
		if (process)
			mark_code(process, second);
		return OUTCOME_DONE;
	case COMMAND_SHARE_MARKS:
		task = task_of(second);
		tgid = BPF_CORE_READ(task, tgid);
		other = bpf_map_lookup_elem(&processes, &tgid);
		if (process && other)
			inherit_marks(process, other, true);
		return OUTCOME_DONE;
	case COMMAND_FILTER_VIEW:
		if (!process)
			return OUTCOME_GONE;
		if (process->shares_memory)
			learn_shared_marks(process);
		copy_view(&shared.view, process);
		return OUTCOME_DONE;
	case COMMAND_NEXT_WAIT:
		return next_wait(process, task, second);
	case COMMAND_NEXT_UVERBS:
		return next_uverbs(task, second);
	case COMMAND_DESCRIBE:
		describe(&shared.object, second, process);
		/* destroy_hw_idr_uobject clears this, so what was read above was not yet freed. */
		return follow(second, &shared.core.object, 0) ? OUTCOME_DONE : OUTCOME_NO;
	default:
		return OUTCOME_NO;
	}
}

/* It is never run. That it loads shows that the kernel allows casts. */
SEC("raw_tp")
int try_cast(u64 *context)
{
	return !CAST(struct timespec64, context[0])->tv_sec;
}
