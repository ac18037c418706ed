// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Hooks on the entry and the return of a kernel function. count is its number of arguments. */
#pragma once

#include "arch.h"

/* Each handler is built twice: for fentry or fexit, and for a kprobe or kretprobe. */
#define ON_ENTRY(name, count)                                                        \
	static __always_inline void name(u64 first, u64 second, u64 third, u64 fourth); \
	SEC("fentry") int name##_fentry(u64 *context)                                \
	{                                                                            \
		name(context[0], count > 1 ? context[1] : 0, count > 2 ? context[2] : 0, \
		     count > 3 ? context[3] : 0);                                    \
		return 0;                                                            \
	}                                                                            \
	SEC("kprobe") int name##_kprobe(struct pt_regs *regs)                        \
	{                                                                            \
		name(KPROBE_ARGS(regs));                                             \
		return 0;                                                            \
	}                                                                            \
	static __always_inline void name(u64 first, u64 second, u64 third, u64 fourth)

#define ON_RETURN(name, count)                                                       \
	static __always_inline void name(s64 result);                                \
	SEC("fexit") int name##_fexit(u64 *context)                                  \
	{                                                                            \
		name(scalar(context[count]));                                        \
		return 0;                                                            \
	}                                                                            \
	SEC("kretprobe") int name##_kretprobe(struct pt_regs *regs)                  \
	{                                                                            \
		name(KPROBE_RESULT(regs));                                           \
		return 0;                                                            \
	}                                                                            \
	static __always_inline void name(s64 result)
