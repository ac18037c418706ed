// SPDX-License-Identifier: GPL-2.0 OR MIT
/* /dev/standin_gpu, which maps a page by its frame number, as a GPU's driver maps the memory behind its BAR. */
#include <linux/module.h>
#include <linux/vmalloc.h>

#include "standin.h"

static u8 gpu_memory[PAGE_SIZE] __aligned(PAGE_SIZE);

static int gpu_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (vma->vm_end - vma->vm_start != PAGE_SIZE)
		return -EINVAL;
	return remap_pfn_range(vma, vma->vm_start, vmalloc_to_pfn(gpu_memory), PAGE_SIZE, vma->vm_page_prot);
}

static const struct file_operations gpu_fops = { .owner = THIS_MODULE, .mmap = gpu_mmap };

struct miscdevice standin_gpu = { .minor = MISC_DYNAMIC_MINOR, .name = "standin_gpu", .fops = &gpu_fops };
