// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Stacks that user space has walked. It writes down which words the walk read, and a hash of them.
 * A thread that has the same registers and the same words has the same frames, so its record needs
 * only the stack's number. An entry that is read while it is written fails its hash.
 */
#pragma once

#include "paging.h"
#include "stacks.h"

enum known_layout {
	KNOWN_SETS = 128,
	KNOWN_WAYS = 4,	/* several callers may reach one function at the same depth */
	KNOWN_RUNS = 30,
	KNOWN_RUN_SLOTS = 12,
	KNOWN_RUN_WORDS = 256,	/* less than a page, so no run spans one that the thread has not touched */
};

/* Words that are read with one copy. */
struct known_run {
	u16 first;	/* in words from sp */
	u8 last;	/* in words from first, as each slot is */
	u8 count;
	u8 slots[KNOWN_RUN_SLOTS];
};

struct known_stack {
	u64 hash;
	u64 fp_mask, lr_mask;	/* all ones if the walk used that register */
	u32 number, count;
	struct known_run runs[KNOWN_RUNS];
};

/* Only user space writes it. */
struct known_table {
	u64 keys[KNOWN_SETS * KNOWN_WAYS];
	struct known_stack stacks[KNOWN_SETS * KNOWN_WAYS];
};

struct known_table known_stacks SEC(".bss");

static __always_inline u64 mix(u64 hash, u64 word)
{
	hash = (hash + word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

__noinline u64 mix_run(u64 hash, u64 sp, u32 place, u64 index)
{
	u64 *words = stack_piece();
	struct known_run *run;

	barrier_var(index);
	if (!words || index >= KNOWN_RUNS)
		return 0;
	run = &known_stacks.stacks[below(place, KNOWN_SETS * KNOWN_WAYS)].runs[index];
	if (bpf_probe_read_user(words, 8 * run->last + 8, (void *)sp + 8 * run->first))
		return 0;
#pragma unroll
	for (u32 i = 0; i < KNOWN_RUN_SLOTS && i < run->count; i++)
		hash = mix(hash, words[run->slots[i]]);
	return hash;
}

/* As mix_run, without the copy. A run lies in one page or in two. Where page tables cannot be read, no stack is known. */
__noinline u64 mix_run_in_place(u64 hash, u64 sp, u32 place, u64 index)
{
	const u64 within = (1ULL << page_shift) - 1;
	u64 table = current_table(), first, low, high;
	struct known_run *run;

	barrier_var(index);
	if (!HAS_CASTS || index >= KNOWN_RUNS)
		return 0;
	run = &known_stacks.stacks[below(place, KNOWN_SETS * KNOWN_WAYS)].runs[index];
	first = sp + 8 * run->first;
	high = low = page_of(walk_inline(table, first, false));
	if ((first & within) + 8 * run->last > within)
		high = page_of(walk_table(table, first + 8 * run->last, false));
	if (!low || !high || sp % 8)
		return 0;
	for (u32 i = 0; i < KNOWN_RUN_SLOTS && i < run->count; i++) {
		u64 offset = (first & within) + 8 * run->slots[i];

		hash = mix(hash, CAST(struct timespec64, low + (offset >> page_shift) * (high - low) + (offset & within))->tv_sec);
	}
	return hash;
}

/* The number of the stack at a place in the table, if the current thread has that stack, or 0. */
__noinline u32 number_if_same(u32 place, u64 key)
{
	struct known_stack *stack = &known_stacks.stacks[below(place, KNOWN_SETS * KNOWN_WAYS)];
	struct pt_regs *regs = user_regs();
	u32 number = *(volatile u32 *)&stack->number;
	u64 hash = mix(mix(mix(key, number), DIRECT(regs, REG_FP) & stack->fp_mask), LINK_REGISTER(regs) & stack->lr_mask);
	u64 sp = DIRECT(regs, sp);

	for (u32 i = 0; i < KNOWN_RUNS && i < stack->count; i++)
		hash = HAS_CASTS ? mix_run_in_place(hash, sp, place, i) : mix_run(hash, sp, place, i);
	return hash == stack->hash ? number : 0;
}

/* The number of the current thread's stack, or 0. */
__noinline u32 known_stack_number(void)
{
	struct pt_regs *regs = user_regs();
	u64 key = mix(mix(mix(0, DIRECT(current(), tgid)), DIRECT(regs, REG_IP)), DIRECT(regs, sp));
	u32 first = below(key, KNOWN_SETS) * KNOWN_WAYS, number = 0;

	for (u32 i = 0; i < KNOWN_WAYS && !number; i++)
		if (known_stacks.keys[below(first + i, KNOWN_SETS * KNOWN_WAYS)] == key)
			number = number_if_same(first + i, key);
	return number;
}
