// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * On-demand paging, with the calls into the RDMA core that mlx5 makes, from the tasks that it makes
 * them in. The adapter executes no work, so a program asks for a fault by advice of its own.
 */
#include "mlx5.h"

#include <linux/hmm.h>
#include <rdma/ib_umem_odp.h>

/* ibv_advise_mr with this in the top bit of the length has the adapter write to the range. */
#define STANDIN_DEVICE_WRITE (1U << 31)
#define CHILD_SHIFT 30

#if SINCE(6, 16)
#define WRITE_ACCESS HMM_PFN_WRITE
#else
#define WRITE_ACCESS (ODP_READ_ALLOWED_BIT | ODP_WRITE_ALLOWED_BIT)
#endif

static bool invalidate(struct mmu_interval_notifier *notifier, const struct mmu_notifier_range *range, unsigned long sequence)
{
	struct ib_umem_odp *odp = container_of(notifier, struct ib_umem_odp, notifier);

	if (!mmu_notifier_range_blockable(range))
		return false;
	mutex_lock(&odp->umem_mutex);
	mmu_interval_set_seq(notifier, sequence);
	ib_umem_odp_unmap_dma_pages(odp, max(ib_umem_start(odp), range->start), min(ib_umem_end(odp), range->end));
	mutex_unlock(&odp->umem_mutex);
	return true;
}

static const struct mmu_interval_notifier_ops on_demand_ops = { .invalidate = invalidate };

/* The registrations, and the parts of implicit ones, which have no key. */
static LIST_HEAD(on_demand);
static DEFINE_MUTEX(on_demand_lock);

static int map_pages(struct mlx5_ib_mr *mr, u64 addr, u64 len, bool fault)
{
	struct ib_umem_odp *odp = to_ib_umem_odp(mr->umem);
	int pages = ib_umem_odp_map_dma_and_lock(odp, addr, len, WRITE_ACCESS, fault);

	if (pages < 0)
		return pages;
	mutex_unlock(&odp->umem_mutex);
	return 0;
}

struct ib_mr *mlx5_ib_reg_on_demand(struct mlx5_ib_mr *mr, struct ib_pd *pd, u64 addr, u64 len, int access, struct ib_udata *udata)
{
	struct standin_job job = standin_begin(STANDIN_MR, mr, udata, NULL, 0);
	bool implicit = !addr && len == U64_MAX;
	struct ib_umem_odp *odp = implicit ? ib_umem_odp_alloc_implicit(pd->device, access) :
					     ib_umem_odp_get(pd->device, addr, len, access, &on_demand_ops);
	struct ib_mr *made;

	BUILD_BUG_ON(offsetof(struct ib_umem_odp, umem));
	mr->umem = standin_keep(&job, "mr", (struct ib_umem *)odp);
	if (mr->umem && !implicit) {
		odp->private = mr;
		job.err = map_pages(mr, addr, len, false);
	}
	made = standin_end_mr(&job);
	if (!IS_ERR(made)) {
		mutex_lock(&on_demand_lock);
		list_add(&mr->standin_link, &on_demand);
		mutex_unlock(&on_demand_lock);
	}
	return made;
}

int mlx5_ib_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	struct mlx5_ib_mr *mr = container_of(ibmr, struct mlx5_ib_mr, ibmr), *other, *next;

	mutex_lock(&on_demand_lock);
	list_for_each_entry_safe(other, next, &on_demand, standin_link) {
		if (other == mr || other->parent == mr)
			list_del(&other->standin_link);
		if (other->parent == mr) {
			ib_umem_release(other->umem);
			kfree(other);
		}
	}
	mutex_unlock(&on_demand_lock);
	standin_release(mr);
	kfree(mr);
	return 0;
}

static struct mlx5_ib_mr *part_at(struct mlx5_ib_mr *implicit, u64 addr)
{
	struct ib_umem_odp *odp;
	struct mlx5_ib_mr *part;

	addr = addr >> CHILD_SHIFT << CHILD_SHIFT;
	list_for_each_entry(part, &on_demand, standin_link)
		if (part->parent == implicit && part->umem->address == addr)
			return part;
	part = kzalloc(sizeof(*part), GFP_KERNEL);
	odp = part ? ib_umem_odp_alloc_child(to_ib_umem_odp(implicit->umem), addr, 1ULL << CHILD_SHIFT, &on_demand_ops) : ERR_PTR(-ENOMEM);
	if (IS_ERR(odp)) {
		kfree(part);
		return NULL;
	}
	part->umem = &odp->umem;
	part->parent = implicit;
	odp->private = part;
	list_add(&part->standin_link, &on_demand);
	return part;
}

/* The range must not cross from one part of an implicit registration into the next. */
static int supply(const struct ib_sge *range)
{
	struct mlx5_ib_mr *mr, *found = NULL;
	int err;

	mutex_lock(&on_demand_lock);
	list_for_each_entry(mr, &on_demand, standin_link)
		if (!mr->parent && mr->ibmr.lkey == range->lkey)
			found = mr;
	if (found && to_ib_umem_odp(found->umem)->is_implicit_odp)
		found = part_at(found, range->addr);
	err = found ? map_pages(found, range->addr, range->length & ~STANDIN_DEVICE_WRITE, true) : -ENOENT;
	mutex_unlock(&on_demand_lock);
	return err;
}

struct page_request {
	struct work_struct work;
	struct ib_sge range;
	int err;
};

static void mlx5_ib_eqe_pf_action(struct work_struct *work)
{
	struct page_request *request = container_of(work, struct page_request, work);

	request->err = supply(&request->range);
}

/* The compiler would make one function of two that are the same. */
static void mlx5_ib_prefetch_mr_work(struct work_struct *work)
{
	supply(&container_of(work, struct page_request, work)->range);
}

/* Unlike mlx5 it waits for its workers, so that a test need not. */
int mlx5_ib_advise_mr(struct ib_pd *pd, enum ib_uverbs_advise_mr_advice advice, u32 flags, struct ib_sge *list, u32 count,
		      struct uverbs_attr_bundle *attrs)
{
	struct page_request request = { .range = list[0] };

	if (count != 1)
		return -EINVAL;
	if (list->length & STANDIN_DEVICE_WRITE) {
		INIT_WORK_ONSTACK(&request.work, mlx5_ib_eqe_pf_action);
		queue_work(system_long_wq, &request.work);
	} else if (flags & IB_UVERBS_ADVISE_MR_FLAG_FLUSH) {
		return supply(list);
	} else {
		INIT_WORK_ONSTACK(&request.work, mlx5_ib_prefetch_mr_work);
		queue_work(standin_unbound_queue, &request.work);
	}
	flush_work(&request.work);
	destroy_work_on_stack(&request.work);
	return request.err;
}
