// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The limits that the current task's cgroups put on memory and on RDMA objects. */
#pragma once

#include "kernel.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

enum cgroup_subsys_id___limits { memory_cgrp_id___limits, rdma_cgrp_id___limits };
struct css_set___limits { struct cgroup_subsys_state *subsys[1]; };
struct page_counter___limits { atomic64_t usage; unsigned long max, watermark; };
struct mem_cgroup___limits { struct page_counter___limits memory; };
struct rdma_cgroup___limits { struct list_head rpools; };
struct rdmacg_resource___limits { int max, usage; };
struct rdmacg_resource_pool___limits { void *device; struct rdmacg_resource___limits resources[2]; struct list_head cg_node; };
struct signal_struct___victim { struct mm_struct *oom_mm; };

#pragma clang attribute pop

#define CGROUP_LEVELS 12
#define MAX_POOLS 32
#define HCA_OBJECTS 1	/* RDMACG_RESOURCE_HCA_OBJECT */

#define HAS_CONTROLLER(id) bpf_core_enum_value_exists(enum cgroup_subsys_id___limits, id)

/* A controller's own struct starts with its cgroup_subsys_state. */
#define STATE_AT(index) kernel_word((u64)BPF_CORE_READ(current(), cgroups) + bpf_core_field_offset(struct css_set___limits, subsys) + 8 * (index))
#define STATE_OF(id) STATE_AT(bpf_core_enum_value(enum cgroup_subsys_id___limits, id))

static __always_inline u64 parent_state(u64 state)
{
	return (u64)BPF_CORE_READ((struct cgroup_subsys_state *)state, parent);
}

static __always_inline s64 pages_left(u64 state)
{
	struct mem_cgroup___limits *group = (void *)state;

	return BPF_CORE_READ(group, memory.max) - BPF_CORE_READ(group, memory.usage.counter);
}

__noinline u64 with_less_memory(u64 one, u64 other)
{
	return HAS_CONTROLLER(memory_cgrp_id___limits) && other && pages_left(other) < pages_left(one) ? other : one;
}

/* The struct mem_cgroup, of the task's own and those above it, that has the least room. It is 0 without that controller. */
static __always_inline u64 tightest_memory_cgroup(void)
{
	u64 state = HAS_CONTROLLER(memory_cgrp_id___limits) ? STATE_OF(memory_cgrp_id___limits) : 0, tightest = state;

	for (u32 level = 0; level < CGROUP_LEVELS; level++)
		tightest = with_less_memory(tightest, state = parent_state(state));
	return tightest;
}

/* A cgroup's limit on the objects of a struct rdmacg_device if it has been reached, and otherwise -1. */
__noinline s64 reached_object_limit(u64 state, u64 device)
{
	u64 head, link;

	if (!HAS_CONTROLLER(rdma_cgrp_id___limits) || !state)
		return -1;
	link = head = state + bpf_core_field_offset(struct rdma_cgroup___limits, rpools);
	for (u32 i = 0; i < MAX_POOLS && (link = kernel_word(link)) != head; i++) {
		struct rdmacg_resource_pool___limits *pool = container((void *)link, struct rdmacg_resource_pool___limits, cg_node);
		s32 most = BPF_CORE_READ(pool, resources[HCA_OBJECTS].max);

		if ((u64)BPF_CORE_READ(pool, device) == device)
			return BPF_CORE_READ(pool, resources[HCA_OBJECTS].usage) >= most ? most : -1;
	}
	return -1;
}

/* The struct rdma_cgroup, of the task's own and those above it, that allows a device no more objects, or 0. */
static __always_inline u64 full_rdma_cgroup(u64 device)
{
	u64 state = HAS_CONTROLLER(rdma_cgrp_id___limits) ? STATE_OF(rdma_cgrp_id___limits) : 0;

	for (u32 level = 0; level < CGROUP_LEVELS; level++, state = parent_state(state))
		if (reached_object_limit(state, device) >= 0)
			return state;
	return 0;
}

static __always_inline void name_cgroup(u8 *name, const u32 size, u64 state)
{
	bpf_probe_read_kernel_str(name, size, BPF_CORE_READ((struct cgroup_subsys_state *)state, cgroup, kn, name));
}
