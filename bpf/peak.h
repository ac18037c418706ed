// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The peak resident memory of a process's present program, as VmHWM has it. The kernel's own
 * signal->maxrss also covers the programs before an exec, and so for a command the tracer itself.
 */
#pragma once

#include "state.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct percpu_counter { s64 count; };
struct mm_struct___rss { unsigned long hiwater_rss; struct percpu_counter rss_stat[4]; };

/* Up to Linux 6.1. */
struct mm_rss_stat { atomic64_t count[4]; };
struct mm_struct___atomic_rss { struct mm_rss_stat rss_stat; };

#pragma clang attribute pop

enum { MM_FILEPAGES = 0, MM_ANONPAGES = 1, MM_SHMEMPAGES = 3 };

#define RSS_COUNTER(mm, kind) ({ \
	s64 pages_ = bpf_core_type_exists(struct mm_rss_stat) ? \
		BPF_CORE_READ((struct mm_struct___atomic_rss *)(mm), rss_stat.count[kind].counter) : \
		BPF_CORE_READ((struct mm_struct___rss *)(mm), rss_stat[kind].count); \
	pages_ > 0 ? pages_ : 0; \
})

/* Called when the process may be about to end. Most kernels take its memory away before the exit hook. */
__noinline int note_peak(struct process *process)
{
	struct mm_struct___rss *mm = (void *)BPF_CORE_READ(current(), mm);
	u64 now, earlier;

	if (!process || !mm)
		return 0;
	now = RSS_COUNTER(mm, MM_FILEPAGES) + RSS_COUNTER(mm, MM_ANONPAGES) + RSS_COUNTER(mm, MM_SHMEMPAGES);
	earlier = BPF_CORE_READ(mm, hiwater_rss);
	process->peak_pages = now > earlier ? now : earlier;
	return 0;
}

/* For the last thread of a process, as it exits, after note_peak. */
static __always_inline u64 peak_bytes(struct process *process)
{
	u64 overall = BPF_CORE_READ(current(), signal, maxrss);

	return (overall > process->earlier_peak_pages ? overall : process->peak_pages) << page_shift;
}
