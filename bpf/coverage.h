// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Whether a thread has its fault events. A thread inherits them, but not if it was created before
 * they were opened, and an exec that gains privileges strips them. Looking at the events
 * themselves lets user space open exactly the missing ones, so no fault is ever seen twice.
 */
#pragma once

#include "ring.h"

/* Other tools' events are on the same list. */
#define MAX_PERF_EVENTS 256

/* PERF_COUNT_SW_PAGE_FAULTS_MAJ */
#define CONFIG_MAJOR 6

static __always_inline u32 full_coverage(void)
{
	u32 ends = latency ? 1 << EVENT_MINOR | 1 << EVENT_MAJOR : 0;

	return 1 << EVENT_BEGIN | ends | (shared.switch_program ? 1 << EVENT_SWITCH : 0);
}

static __always_inline struct perf_event_context *software_context(struct task_struct *task)
{
	struct task_struct___two_contexts *old = (void *)task;

	if (bpf_core_field_exists(old->perf_event_ctxp))
		return BPF_CORE_READ(old, perf_event_ctxp[1]);
	return BPF_CORE_READ(task, perf_event_ctxp);
}

__noinline u32 coverage_by_event(u64 entry)
{
	struct perf_event *event = container(entry, struct perf_event, event_entry);
	u32 program = HAS_CASTS ? CAST(struct perf_event, event)->prog->aux->id : BPF_CORE_READ(event, prog, aux, id);

	if (!program || (int)QUICK(struct perf_event, event, state) < PERF_EVENT_STATE_INACTIVE)
		return 0;
	if (program == shared.begin_program)
		return 1 << EVENT_BEGIN;
	if (program == shared.switch_program)
		return 1 << EVENT_SWITCH;
	if (program == shared.end_program)
		return QUICK(struct perf_event, event, attr.config) == CONFIG_MAJOR ? 1 << EVENT_MAJOR : 1 << EVENT_MINOR;
	return 0;
}

/* Set in the result if the answer may be wrong: related threads trade contexts when they switch. */
#define COVERAGE_UNSURE (1U << 31)

__noinline u32 coverage(u64 task)
{
	struct perf_event_context *context = software_context((void *)task);
	u64 head = (u64)context + bpf_core_field_offset(struct perf_event_context, event_list), entry = head;
	u32 found = 0;

	if (!context)
		return 0;
	for (u32 i = 0; i < MAX_PERF_EVENTS; i++) {
		entry = quick_word(entry);
		if (!entry || entry == head)
			break;
		found |= coverage_by_event(entry);
	}
	return software_context((void *)task) == context ? found : found | COVERAGE_UNSURE;
}

static __always_inline bool is_covered(struct task_struct *task)
{
	return (coverage((u64)task) & full_coverage()) == full_coverage();
}

/* Asks user space to open the events that a thread lacks, if any. */
static __always_inline void check_coverage(struct task_struct *task, bool after_exec)
{
	struct uncovered_record *record;

	if (is_covered(task))
		return;
	record = open_record(RECORD_UNCOVERED, sizeof(*record), ROOM_ALL, visible_pid(task), visible_tid(task));
	if (record) {
		record->after_exec = after_exec;
		record->faults = fault_counter(task) + BPF_CORE_READ(task, signal, min_flt) + BPF_CORE_READ(task, signal, maj_flt);
		send_now(record);
	}
	__sync_fetch_and_add(&shared.uncovered_threads, 1);
}
