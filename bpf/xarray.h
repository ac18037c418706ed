// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The kernel's XArray, which also holds IDRs and the page cache. */
#pragma once

#include "kernel.h"

/* As xa_load. An internal entry, such as a node, has 2 in its low bits. */
static __always_inline u64 xarray_entry(struct xarray *array, u32 index)
{
	u64 entry = (u64)BPF_CORE_READ(array, xa_head);

	for (u32 depth = 0; depth < 6 && (entry & 3) == 2; depth++) {
		struct xa_node *node = (void *)(entry - 2);
		u32 slot = (index >> BPF_CORE_READ(node, shift)) & 63;

		entry = kernel_word((u64)node + bpf_core_field_offset(struct xa_node, slots) + 8 * slot);
	}
	return entry & 3 ? 0 : entry;
}
