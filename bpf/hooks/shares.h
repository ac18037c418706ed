// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The running totals of what has held a thread up. delays.h keeps them. */
#pragma once

#include "kernel.h"

enum share {
	SHARE_NONE,
	SHARE_SLEEP,	/* for something that is not recognised */
	SHARE_LOCK,
	SHARE_RECLAIM,
	SHARE_CGROUP_RECLAIM,
	SHARE_COMPACTION,
	SHARE_IO,
	SHARE_USERFAULT,
	SHARE_PREEMPTED,
	SHARES,
};

/* A total counts in units of 1 << SHARE_SHIFT ns, and wraps around after more than an hour. */
enum share_unit { SHARE_SHIFT = 10 };

struct totals {
	u32 spent[SHARES];
	u32 switches;	/* that were seen; in a copy from the start of a fault or call, less those that the kernel counted */
};

struct holder {
	u64 task;	/* it may have ended since */
	u32 tid;
	u32 waited;	/* for it */
};

struct delays {
	struct totals now, at_fault, at_call;
	u64 call_began;	/* 0 outside a call */

	/* The last time that it left the CPU, until the time away is in the totals. */
	u64 left;	/* by the scheduler's clock */
	u64 run_delay;
	struct holder awaited;
	struct holder holder;	/* for which it has waited longest */

	u64 stage_began;
	u64 released;	/* when it last ended a call with blocks set */
	u8 away_for, stage;	/* each an enum share */
	bool has_reclaimed;	/* for a cgroup, in this fault or call */
	bool spins;	/* holder had the lock as this call began */
	bool blocks;	/* another thread has waited for this fault or call */
};
