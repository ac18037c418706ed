// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The NUMA balancer's scan, which a thread is made to run on its way back to user code. */
#pragma once

#include "delays.h"
#include "functions.h"

struct scan_record {
	struct head head;
	u64 began, duration;
};

ON_ENTRY(scan, 1)
{
	struct thread *thread = traced_thread();

	if (thread)
		begin_delay(thread, bpf_ktime_get_ns());
}

/* The function returns nothing. */
ON_RETURN(scanned, 0)
{
	struct thread *thread = known_thread();
	u64 now = bpf_ktime_get_ns(), began;
	struct scan_record *record;

	if (!thread || !(began = thread->delays.call_began))
		return;
	record = open_with_stack(RECORD_SCAN, sizeof(*record), SHALLOW, end_delay(thread, now, 0, 0) ? ROOM_ROUTINE_STACKS : NO_STACK,
				 ROOM_CALLS, thread->pid, thread->tid);
	if (!record)
		return;
	record->began = began;
	record->duration = now - began;
	send(record);
}
