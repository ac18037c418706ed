// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The stages in which a thread has to make free memory before it can have any. A thread may run all
 * through one, so only these tracepoints show it. They fire nowhere else, and for any process.
 */
#pragma once

#include "delays.h"

static __always_inline int begin_stage(enum share stage)
{
	struct thread *thread = known_thread();

	if (!thread || !is_timed(thread))
		return 0;
	add_time_away(&thread->delays);
	thread->delays.stage_began = bpf_ktime_get_ns();
	thread->delays.stage = stage;
	return 0;
}

static __always_inline int end_stage(const enum share stage)
{
	struct thread *thread = known_thread();
	struct delays *delays;
	s64 lasted;

	if (!thread || thread->delays.stage != stage)
		return 0;
	delays = &thread->delays;
	add_time_away(delays);
	lasted = bpf_ktime_get_ns() - delays->stage_began;
	delays->stage = SHARE_NONE;
	if (lasted > 0)
		delays->now.spent[stage] += lasted >> SHARE_SHIFT;
	if (stage == SHARE_CGROUP_RECLAIM)
		delays->has_reclaimed = true;
	return 0;
}

#define STAGE(name, tracepoint, share)                                                               \
	SEC("raw_tp/" #tracepoint "_begin") int name##_begin(void *context) { return begin_stage(share); } \
	SEC("raw_tp/" #tracepoint "_end") int name##_end(void *context) { return end_stage(share); }

STAGE(reclaim, mm_vmscan_direct_reclaim, SHARE_RECLAIM)
STAGE(node_reclaim, mm_vmscan_node_reclaim, SHARE_RECLAIM)
STAGE(cgroup_reclaim, mm_vmscan_memcg_reclaim, SHARE_CGROUP_RECLAIM)
STAGE(compaction, mm_compaction, SHARE_COMPACTION)
