// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Page tables. No walk takes a lock. */
#pragma once

#include "state.h"

/*
 * The lowest entry that a page table has for address, or with want_slot the place of that entry if
 * it is in a table of the last level, and otherwise 0. The entry of a huge page gets the frame of
 * the small page at address.
 */
static __always_inline u64 walk_inline(u64 table, u64 address, bool want_slot)
{
	struct paging *paging = &shared.paging;
	const u32 bits = page_shift - 3;
	u64 entry = 0;

	for (int level = 4; level >= 0; level--) {
		const u32 shift = page_shift + level * bits;
		u64 slot = table + 8 * ((address >> shift) & ((1 << bits) - 1));

		if (level >= paging->levels)
			continue;
		if (want_slot && !level)
			return slot;
		entry = quick_word(slot);
		if ((entry & paging->table_mask) != paging->table_bits) {
			/* Bit 0 means present on both architectures. */
			u64 within = entry & 1 ? ((1ULL << shift) - 1) & paging->frame_mask : 0;

			entry = (entry & ~within) | (address & within);
			break;
		}
		table = paging->direct_map + (entry & paging->frame_mask);
	}
	return want_slot ? 0 : entry;
}

__noinline u64 walk_table(u64 table, u64 address, bool want_slot)
{
	return walk_inline(table, address, want_slot);
}

static __always_inline u64 current_table(void)
{
	return as_number(OWN_MM(pgd));
}

static __always_inline u64 page_entry(u64 address)
{
	return walk_table(current_table(), address, false);
}

/* Where the kernel has the page of an entry, or 0 if that is absent or not plain memory. */
static __always_inline u64 page_of(u64 entry)
{
	return entry & 1 && !(entry & shared.paging.special) ? shared.paging.direct_map + (entry & shared.paging.frame_mask) : 0;
}

/* Reading a device's registers can have an effect, even from here. */
static __always_inline bool is_plain_memory(u64 address)
{
	u64 entry = page_entry(address);

	return entry && !(entry & shared.paging.special);
}
