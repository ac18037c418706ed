// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The current process's mapping at an address. No lock is taken, so what is found is checked. */
#pragma once

#include "kernel.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct maple_range_64___found { unsigned long pivot[15]; void *slot[16]; };
struct maple_arange_64___found { unsigned long pivot[9]; void *slot[10]; };
struct mm_struct___maple { struct { void *ma_root; } mm_mt; };

/* Up to Linux 6.0. */
struct rb_node___found { struct rb_node___found *rb_right, *rb_left; };
struct mm_struct___red_black { struct { void *rb_node; } mm_rb; };
struct vm_area_struct___red_black { struct rb_node___found vm_rb; };

struct vm_area_struct___found {
	unsigned long vm_start, vm_end, vm_flags, vm_pgoff;
	struct mm_struct *vm_mm;
	struct file *vm_file;
};
struct file_system_type___found { const char *name; };
struct super_block___found { struct file_system_type___found *s_type; };

#pragma clang attribute pop

#define HAS_MAPLE_TREE bpf_core_field_exists(((struct mm_struct___maple *)0)->mm_mt)

/* The encoding of an entry, from lib/maple_tree.c. */
#define MAPLE_TYPE(entry) ((entry) >> 3 & 0xf)
#define MAPLE_LEAF 1
#define MAPLE_WITH_GAPS 3

__noinline u64 maple_child(u64 entry, u64 address)
{
	u64 pivot = entry & ~0xffULL, slots = pivot, first;

	if (!HAS_MAPLE_TREE)
		return 0;
	if (MAPLE_TYPE(entry) == MAPLE_WITH_GAPS) {
		pivot += bpf_core_field_offset(struct maple_arange_64___found, pivot);
		slots += bpf_core_field_offset(struct maple_arange_64___found, slot);
	} else {
		pivot += bpf_core_field_offset(struct maple_range_64___found, pivot);
		slots += bpf_core_field_offset(struct maple_range_64___found, slot);
	}
	first = pivot;
	/* A pivot of 0 after the first ends the node, and the last slot has none. */
	for (u32 i = 0; i < 15 && pivot < slots && kernel_word(pivot) < address && (kernel_word(pivot) || !i); i++)
		pivot += 8;
	return kernel_word(slots + (pivot - first));
}

/* The node itself if its mapping holds the address. */
__noinline u64 red_black_child(u64 node, u64 address)
{
	struct vm_area_struct___found *vma;

	if (HAS_MAPLE_TREE)
		return 0;
	vma = (void *)container((void *)node, struct vm_area_struct___red_black, vm_rb);
	if (address < BPF_CORE_READ(vma, vm_start))
		return (u64)BPF_CORE_READ((struct rb_node___found *)node, rb_left);
	return address < BPF_CORE_READ(vma, vm_end) ? node : (u64)BPF_CORE_READ((struct rb_node___found *)node, rb_right);
}

/* The address of a struct vm_area_struct, or 0 in a hole. */
__noinline u64 mapping_at(u64 address)
{
	struct mm_struct *mm = BPF_CORE_READ(current(), mm);
	struct vm_area_struct___found *vma;
	u64 at;

	if (HAS_MAPLE_TREE) {
		at = (u64)BPF_CORE_READ((struct mm_struct___maple *)mm, mm_mt.ma_root);
		for (u32 depth = 0; depth < 10 && MAPLE_TYPE(at) > MAPLE_LEAF; depth++)
			at = maple_child(at, address);
		vma = (void *)maple_child(at, address);
	} else {
		at = (u64)BPF_CORE_READ((struct mm_struct___red_black *)mm, mm_rb.rb_node);
		for (u32 depth = 0; depth < 40 && at; depth++)
			at = red_black_child(at, address);
		vma = (void *)container((void *)at, struct vm_area_struct___red_black, vm_rb);
	}
	if (BPF_CORE_READ(vma, vm_mm) != mm || address < BPF_CORE_READ(vma, vm_start) || address >= BPF_CORE_READ(vma, vm_end))
		return 0;
	return (u64)vma;
}
