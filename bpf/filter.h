// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Which addresses are near a buffer, and which are a provider's code. The hooks mark them as they
 * appear, so the answer is right however far behind user space is. Marks are coarse and shared by
 * all processes: a wrong "yes" costs some time, and there is no wrong "no".
 *
 * User space clears the old marks that nothing it knows of needs; see probes/filter.go. So a hook
 * must mark a range after it has reserved the record that tells of it.
 */
#pragma once

#include "state.h"

/* A range is marked at the finest level where it takes up no more than SPAN granules. */
#define LEVELS FILTER_LEVELS
#define SPAN (1 << FILTER_LEVEL_BITS)
#define SHIFT(level) (FILTER_GRANULE_BITS + FILTER_LEVEL_BITS * (level))
#define CODE_LEVEL FILTER_CODE_LEVEL
#define PIN_LEVEL FILTER_PIN_LEVEL

/* Each byte is 0 or an enum mark. */
u8 filter[FILTER_BYTES] SEC(".bss") __attribute__((aligned(8)));

/* What processes that share an address space have marked, by their common salt. */
struct shared_marks shared_spaces[FILTER_SHARED_SPACES] SEC(".bss");

static __always_inline struct shared_marks *marks_of(struct process *process)
{
	return &shared_spaces[below(process->salt, FILTER_SHARED_SPACES)];
}

static __always_inline void learn_shared_marks(struct process *process)
{
	struct shared_marks *marks = marks_of(process);
	u64 levels = *(u64 *)marks->levels & 0x0101010101010101;

	if (levels & ~*(u64 *)process->levels)
		*(u64 *)process->levels |= levels;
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

static __always_inline void copy_view(struct filter_view *view, struct process *process)
{
	view->salt = process->salt;
	view->has_provider = process->has_provider;
	__builtin_memcpy(view->levels, process->levels, sizeof(view->levels));
}

static __always_inline u8 *granule(u32 salt, u32 level, u64 index)
{
	return &filter[(index + salt + level * FILTER_LEVEL_STRIDE) & (FILTER_BYTES - 1)];
}

__noinline int mark_granules(u32 salt, u32 level, u64 first, u64 last)
{
	for (u32 i = 0; i <= SPAN && first + i <= last; i++)
		*granule(salt, level, first + i) = MARK_FRESH;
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
		marks_of(process)->levels[level] = MARK_FRESH;
	process->levels[level] = true;
	return mark_granules(process->salt, level, address >> SHIFT(level), (address + bytes - 1) >> SHIFT(level));
}

static __always_inline void mark_code(struct process *process, u64 address)
{
	if (address < PROVIDER_REACH)
		return;
	if (process->shares_memory)
		marks_of(process)->has_provider = MARK_FRESH;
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
