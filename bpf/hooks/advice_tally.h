// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The quick madvise calls that give up memory away from any buffer, as allocators make them. Those that
 * pass the budget or find the ring half full are only added up, so that a flood of them loses nothing.
 */
#pragma once

#include "ring.h"

/*
 * All such calls of a process so far. Those since the last record lie between the two times,
 * and its tid is their thread, or 0 for several.
 */
struct advice_tally_record {
	struct head head;
	u64 since, until;
	struct advice_sum dontneed, free;
};

static __always_inline void tally_advice(struct process *process, struct thread *thread, bool lazily)
{
	struct entry *call = &thread->syscall;
	struct advice_sum *sum = lazily ? &process->advice.free : &process->advice.dontneed;

	__sync_fetch_and_add(&sum->calls, 1);
	__sync_fetch_and_add(&sum->bytes, (call->args[1] + (1ULL << page_shift) - 1) >> page_shift << page_shift);
	__sync_fetch_and_add(&sum->duration, call->duration);
	process->advice.until = call->began + call->duration;
	if (!process->advice.since) {
		process->advice.since = call->began;
		process->advice.tid = thread->tid;
	} else if (process->advice.tid != thread->tid) {
		process->advice.tid = 0;
	}
	if (!shared.has_advice_tallies)
		shared.has_advice_tallies = true;
}

/* Returns false if there is something to send, and no room for it. */
__noinline bool send_advice_tally(struct process *process)
{
	struct advice_tally_record *record;

	if (!process || !process->advice.until)
		return true;
	record = reserve(RECORD_ADVICE_TALLY, sizeof(*record), 0, ROOM_ALL);
	if (!record)
		return false;
	fill_head(&record->head, process->pid, process->advice.tid);
	record->since = process->advice.since;
	record->until = process->advice.until;
	process->advice.since = 0;
	record->dontneed = process->advice.dontneed;
	record->free = process->advice.free;
	send(record);
	return true;
}
