// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The rate budgets, for each CPU and second, of the faults and calls that concern no buffer or provider. */
#pragma once

#include "state.h"

#define BUDGET_STACKS 1024
#define BUDGET_RECORDS 32768
#define BUDGET_SAMPLE 256
#define SECOND 1000000000ULL

static __always_inline struct cpu *this_cpu(void)
{
	return &shared.cpus[bpf_get_smp_processor_id() % MAX_CPUS];
}

/* Returns how many there have been in this second. */
static __always_inline u32 spend(struct budget *budget)
{
	u32 spent = ++budget->spent;

	/* Reading the clock costs too much to do for each of a flood. */
	if (spent <= BUDGET_STACKS || spent % BUDGET_SAMPLE == 0) {
		u64 now = bpf_ktime_get_ns();

		if (now - budget->refilled > SECOND) {
			budget->refilled = now;
			budget->spent = spent = 1;
		}
	}
	return spent;
}

/* A sample of those past the budget gives the account of time their call sites. */
static __always_inline bool earns_stack(u32 spent)
{
	return spent <= BUDGET_STACKS || (spent % BUDGET_SAMPLE == 0 && spent <= BUDGET_RECORDS);
}
