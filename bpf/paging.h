// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The page table of the current process. */
#pragma once

#include "state.h"

/* The lowest entry that the current page table has for address. The walk takes no lock. */
__noinline u64 page_entry(u64 address)
{
	struct paging *paging = &shared.paging;
	u64 table = (u64)BPF_CORE_READ(current(), mm, pgd), entry = 0;
	const u32 bits = page_shift - 3;

	for (int level = 4; level >= 0; level--) {
		if (level >= paging->levels)
			continue;
		entry = kernel_word(table + 8 * ((address >> (page_shift + level * bits)) & ((1 << bits) - 1)));
		if ((entry & paging->table_mask) != paging->table_bits)
			break;
		table = paging->direct_map + (entry & paging->frame_mask);
	}
	return entry;
}

/* Reading a device's registers can have an effect, even from here. */
static __always_inline bool is_plain_memory(u64 address)
{
	u64 entry = page_entry(address);

	return entry && !(entry & shared.paging.special);
}
