// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Which addresses are near a buffer, and which are a provider's code. The hooks mark them as they
 * appear, so the answer is right however far behind user space is. Marks are coarse, shared by all
 * processes and never taken back: a wrong "yes" costs some time, and there is no wrong "no".
 */
#pragma once

#include "state.h"

#define FILTER_BYTES (1 << 20)

/* A range is marked at the finest level where it takes up no more than SPAN granules. */
#define LEVELS 5
#define SPAN 64
#define SHIFT(level) (18 + 6 * (level))
#define CODE_LEVEL LEVELS
#define PIN_LEVEL (LEVELS + 1)

/* No provider's code lies further than this from any other part of it. */
#define PROVIDER_REACH (512 << 10)

u8 filter[FILTER_BYTES] SEC(".bss");

/* What processes that share an address space have marked, by their common salt. */
#define SHARED_SPACES 1024
struct shared_marks { u8 levels[8]; u64 has_provider; };
struct shared_marks shared_marks[SHARED_SPACES] SEC(".bss");

static __always_inline struct shared_marks *marks_of(struct process *process)
{
	return &shared_marks[below(process->salt, SHARED_SPACES)];
}

static __always_inline void learn_shared_marks(struct process *process)
{
	struct shared_marks *marks = marks_of(process);

	if (*(u64 *)marks->levels & ~*(u64 *)process->levels)
		*(u64 *)process->levels |= *(u64 *)marks->levels;
	if (marks->has_provider && !process->has_provider)
		process->has_provider = true;
}

static __always_inline void inherit_marks(struct process *heir, struct process *from, bool shares_memory)
{
	if (from->shares_memory)
		learn_shared_marks(from);
	if (shares_memory)
		from->shares_memory = heir->shares_memory = true;
	heir->salt = from->salt;
	heir->has_provider = from->has_provider;
	__builtin_memcpy(heir->levels, from->levels, sizeof(heir->levels));
}

static __always_inline u8 *granule(u32 salt, u32 level, u64 index)
{
	return &filter[(index + salt + level * 0x2f3b5) & (FILTER_BYTES - 1)];
}

__noinline int mark_granules(u32 salt, u32 level, u64 first, u64 last)
{
	for (u32 i = 0; i <= SPAN && first + i <= last; i++)
		*granule(salt, level, first + i) = 1;
	return 0;
}

__noinline int mark_data(struct process *process, u64 address, u64 bytes)
{
	u32 level = 0;

	if (!process || !address || !bytes)
		return 0;
	for (u32 i = 1; i < LEVELS; i++)
		if (bytes >> SHIFT(i))
			level = i;
	if (process->shares_memory)
		marks_of(process)->levels[level] = true;
	process->levels[level] = true;
	return mark_granules(process->salt, level, address >> SHIFT(level), (address + bytes - 1) >> SHIFT(level));
}

static __always_inline void mark_code(struct process *process, u64 address)
{
	if (address < PROVIDER_REACH)
		return;
	if (process->shares_memory)
		marks_of(process)->has_provider = true;
	process->has_provider = true;
	mark_granules(process->salt, CODE_LEVEL, (address - PROVIDER_REACH) >> SHIFT(0),
		      (address + PROVIDER_REACH) >> SHIFT(0));
}

static __always_inline bool has_buffers(struct process *process)
{
	return *(u64 *)process->levels;
}

static __always_inline bool near_buffer(struct process *process, u64 address)
{
	u8 near = 0;

	if (!has_buffers(process))
		return false;
	for (u32 level = 0; level < LEVELS; level++)
		near |= process->levels[level] & *granule(process->salt, level, address >> SHIFT(level));
	return near;
}

__noinline bool any_marked(u32 salt, u32 level, u64 first, u64 last)
{
	u8 marked = last - first >= SPAN;

	for (u32 i = 0; i < SPAN && first + i <= last; i++)
		marked |= *granule(salt, level, first + i);
	return marked;
}

/* As near_buffer, for any address of a range. */
__noinline bool range_near_buffer(struct process *process, u64 address, u64 bytes)
{
	if (!process || !bytes)
		return false;
	for (u32 level = 0; level < LEVELS; level++)
		if (process->levels[level] &&
		    any_marked(process->salt, level, address >> SHIFT(level), (address + bytes - 1) >> SHIFT(level)))
			return true;
	return false;
}

static __always_inline bool is_provider_code(struct process *process, u64 address)
{
	return *granule(process->salt, CODE_LEVEL, address >> SHIFT(0));
}

/*
 * Whether the current thread is in a provider, or in a leaf function that a provider called. A
 * provider that ends with a jump to memcpy leaves no return address, only a ring as the destination.
 */
static __always_inline bool in_provider(struct process *process)
{
	struct pt_regs *regs;

	if (!process->has_provider)
		return false;
	regs = user_regs();
	return is_provider_code(process, DIRECT(regs, REG_IP)) || is_provider_code(process, leaf_caller(regs)) ||
	       near_buffer(process, DIRECT(regs, REG_FIRST));
}
