// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The time of the faults that are only tallied. A thread sends their sum once a millisecond, with the
 * stack of the last, so that a flood has its thread, its moment and its call site in the account of time.
 */
#pragma once

#include "ring.h"

#define FLOOD_LENGTH 1000000

/* Its time is when the first fault began. */
struct flood_record {
	struct head head;
	u64 length, faults, duration;
};

/* Without room in the ring the sums go on growing, and nothing is lost. */
__noinline int send_flood(struct thread *thread, bool with_stack)
{
	struct flood_record *record = NULL;

	if (!thread)
		return 0;
	if (with_stack)
		record = reserve_with_stack(RECORD_FLOOD, sizeof(*record), SHALLOW, ROOM_OTHER_STACKS, thread->tid);
	if (!record)
		record = reserve(RECORD_FLOOD, sizeof(*record), 0, ROOM_ROUTINE_STACKS);
	if (!record)
		return 0;
	record->head.pid = thread->pid;
	record->head.tid = thread->tid;
	record->head.time = thread->flood.began;
	record->length = thread->flood.ended - thread->flood.began;
	record->faults = thread->flood.faults;
	record->duration = thread->flood.duration;
	send(record);
	thread->flood.faults = thread->flood.duration = 0;
	return 0;
}

/* For the end of each fault. One that has a record of its own, or comes after a pause, ends the flood. */
static __always_inline void time_flood(struct thread *thread, u64 now, bool tallied)
{
	u64 began = thread->fault.began;

	if (thread->flood.faults && (!tallied || began - thread->flood.ended > FLOOD_LENGTH))
		send_flood(thread, false);
	/* A fault inside a call is in that call's time. */
	if (!tallied || thread->delays.call_began)
		return;
	if (!thread->flood.faults++)
		thread->flood.began = began;
	thread->flood.duration += now - began;
	thread->flood.ended = now;
	if (now - thread->flood.began >= FLOOD_LENGTH)
		send_flood(thread, true);
}
