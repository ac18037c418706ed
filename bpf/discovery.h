// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Word of processes that are not traced, for selections that keep finding new ones. */
#pragma once

#include "ring.h"

#define RECENT 1024

/* When the processes last reported were started, which tells a reused id from the old one. */
u64 reported[RECENT] SEC(".bss");

__noinline int send_candidate(bool uses_rdma)
{
	u64 *slot = &reported[(u32)current()->tgid % RECENT];
	u64 identity = BPF_CORE_READ(current(), group_leader, start_time);
	struct candidate_record *record;

	if (!uses_rdma && shared.discover_rdma)
		*slot = 0;
	if (uses_rdma ? !shared.discover_rdma || *slot == identity : !shared.discover_execs)
		return 0;
	record = open_record(RECORD_CANDIDATE, sizeof(*record), 0, ROOM_CALLS, visible_pid(current()), 0);
	if (!record)
		return 0;
	if (uses_rdma)
		*slot = identity;
	BPF_CORE_READ_INTO(&record->comm, current(), group_leader, comm);
	send_now(record);
	return 0;
}
