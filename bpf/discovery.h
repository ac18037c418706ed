// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Reports of processes that are not traced, for selections that keep finding new ones. */
#pragma once

#include "cgroup_limits.h"
#include "files.h"

#define REPORTED_SLOTS 1024
#define PF_KTHREAD 0x200000
#define WORKLOAD_CGROUP (~0ULL)	/* as shared.cgroup_root: the whole path of workload_cgroup() */

enum cgroup_subsys_id___freezer { freezer_cgrp_id___freezer };

/* The start times of processes that need no further record. They tell a reused id from the old one. */
u64 reported[REPORTED_SLOTS] SEC(".bss");

static __always_inline u64 *reported_slot(void) { return &reported[(u32)DIRECT(current(), tgid) % REPORTED_SLOTS]; }
static __always_inline u64 process_start_time(void) { return BPF_CORE_READ(current(), group_leader, start_time); }

/* Only version 1 has the freezer as a controller, and there both Slurm and the container runtimes use it. */
static __always_inline struct cgroup *workload_cgroup(struct cgroup *unified)
{
	struct cgroup_subsys_state *state;

	if (!bpf_core_enum_value_exists(enum cgroup_subsys_id___freezer, freezer_cgrp_id___freezer))
		return unified;
	state = (void *)STATE_AT(bpf_core_enum_value(enum cgroup_subsys_id___freezer, freezer_cgrp_id___freezer));
	return BPF_CORE_READ(state, parent) ? BPF_CORE_READ(state, cgroup) : unified;
}

/* A cgroup goes by its path, since a service that restarts gets a new one of the same name. */
__noinline bool copy_cgroup(struct names *path)
{
	struct cgroup *group;

	if (!path || !bpf_core_field_exists(struct task_struct, cgroups))
		return false;
	path->used = 0;
	group = BPF_CORE_READ(current(), cgroups, dfl_cgrp);
	if (shared.cgroup_root == WORKLOAD_CGROUP)
		group = workload_cgroup(group);
	for (u32 i = 0; i < MAX_DEPTH && group; i++) {
		if (BPF_CORE_READ(group, kn, id) == shared.cgroup_root)
			return true;
		if (!copy_name(path, (u64)BPF_CORE_READ(group, kn, name)))
			break;
		group = BPF_CORE_READ(group, self.parent, cgroup);
	}
	return !group && shared.cgroup_root == WORKLOAD_CGROUP;
}

__noinline int send_candidate(enum trigger trigger)
{
	struct candidate_record *record;

	if (trigger == TRIGGER_EXEC && shared.discover_rdma)
		*reported_slot() = 0;
	if (trigger == TRIGGER_RDMA ? !shared.discover_rdma : !shared.discover_execs)
		return 0;
	if (*reported_slot() == process_start_time() || DIRECT(current(), flags) & PF_KTHREAD)
		return 0;
	record = open_record(RECORD_CANDIDATE, sizeof(*record), ROOM_CALLS, visible_pid(current()), 0);
	if (!record)
		return 0;
	if (trigger == TRIGGER_RDMA)
		*reported_slot() = process_start_time();
	record->trigger = trigger;
	record->has_cgroup = shared.cgroup_root && copy_cgroup(&record->cgroup);
	BPF_CORE_READ_INTO(&record->comm, current(), group_leader, comm);
	if (trigger == TRIGGER_EXIT)
		send(record);
	else
		send_now(record);
	return 0;
}
