// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * NVIDIA's OFED, and kernels with GPU peer memory, give ib_core a second function that pins. It does
 * not call ib_umem_get(), so this one cannot either. There is no peer: all memory is the process's.
 */
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>

#include "standin.h"

static int pin(struct ib_umem *umem, unsigned long count)
{
	struct page **pages = kvmalloc_array(count, sizeof(*pages), GFP_KERNEL);
	int pinned, err = -EFAULT;

	if (!pages)
		return -ENOMEM;
	pinned = pin_user_pages_fast(umem->address & PAGE_MASK, count, FOLL_LONGTERM | (umem->writable ? FOLL_WRITE : 0), pages);
	if (pinned == count)
		err = standin_list_pages(umem, pages, count);
	if (err && pinned > 0)
		unpin_user_pages(pages, pinned);
	kvfree(pages);
	return err;
}

/* The result is released by ib_umem_release(), like any other. */
struct ib_umem *ib_umem_get_peer(struct ib_device *device, unsigned long addr, size_t size, int access, unsigned long peer_flags)
{
	struct ib_umem *umem = kmalloc(sizeof(*umem), GFP_KERNEL);
	struct mm_struct *mm = current->mm;
	unsigned long count;
	int err = -ENOMEM;

	if (!umem)
		return ERR_PTR(err);
	*umem = (struct ib_umem){
		.ibdev = device, .owning_mm = mm, .address = addr, .iova = addr, .length = size, .writable = ib_access_writable(access),
	};
	count = ib_umem_num_pages(umem);
	if (atomic64_add_return(count, &mm->pinned_vm) <= rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT || capable(CAP_IPC_LOCK))
		err = count && count <= INT_MAX ? pin(umem, count) : -EINVAL;
	if (err) {
		atomic64_sub(count, &mm->pinned_vm);
		kfree(umem);
		return ERR_PTR(err);
	}
	mmgrab(mm);
	return umem;
}
EXPORT_SYMBOL_GPL(ib_umem_get_peer);

MODULE_DESCRIPTION("Stand-in for the pinning of kernels with peer memory");
MODULE_LICENSE("Dual MIT/GPL");
