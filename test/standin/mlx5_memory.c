// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The registrations of mlx5: pinned, on demand, of a dma-buf, and of the adapter's memory. */
#include "mlx5.h"

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/uverbs_std_types.h>

#define UVERBS_MODULE_NAME standin
#include <rdma/uverbs_named_ioctl.h>

struct ib_mr *mlx5_ib_reg_user_mr(struct ib_pd *pd, u64 addr, u64 len, u64 iova, int access, STANDIN_DMAH struct ib_udata *udata)
{
	struct mlx5_ib_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL);

	if (!mr)
		return ERR_PTR(-ENOMEM);
	if (!(access & IB_ACCESS_ON_DEMAND))
		return standin_register(&mr->ibmr, &mr->umem, addr, len, access, udata);
	return mlx5_ib_reg_on_demand(mr, pd, addr, len, access, udata);
}

#if LINUX_5_10

int mlx5_ib_rereg_user_mr(struct ib_mr *ibmr, int flags, u64 addr, u64 len, u64 iova, int access, struct ib_pd *pd,
			  struct ib_udata *udata)
{
	return standin_reregister(ibmr, &container_of(ibmr, struct mlx5_ib_mr, ibmr)->umem, flags, addr, len, access, udata);
}

#else

/*
 * Attaching to a dma-buf takes a DMA device, so the descriptor is ignored and the umem is filled
 * in as ib_umem_dmabuf_get() would: its address is an offset, and it belongs to no process.
 */
struct ib_mr *mlx5_ib_reg_user_mr_dmabuf(struct ib_pd *pd, u64 offset, u64 len, u64 iova, int fd, int access,
					 STANDIN_DMAH standin_dmabuf_arg *arg)
{
	struct mlx5_ib_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL);
	struct standin_job job;

	if (!mr)
		return ERR_PTR(-ENOMEM);
	job = standin_begin(STANDIN_MR, mr, standin_dmabuf_udata(arg), NULL, 0);
	mr->standin_dmabuf = (struct ib_umem){
		.ibdev = pd->device, .address = offset, .length = len, .writable = ib_access_writable(access), .is_dmabuf = 1,
	};
	mr->umem = &mr->standin_dmabuf;
	standin_label(&job, "mr", offset, len);
	return standin_end_mr(&job);
}

/* Unlike hns it makes a new MR, which the core then puts in the old one's place. */
struct ib_mr *mlx5_ib_rereg_user_mr(struct ib_mr *mr, int flags, u64 addr, u64 len, u64 iova, int access,
				    struct ib_pd *pd, struct ib_udata *udata)
{
	return flags & IB_MR_REREG_TRANS ? mlx5_ib_reg_user_mr(pd, addr, len, iova, access, STANDIN_NO_DMAH udata) : NULL;
}

#endif

struct ib_dm *mlx5_ib_alloc_dm(struct ib_device *device, struct ib_ucontext *context, struct ib_dm_alloc_attr *attr,
			       struct uverbs_attr_bundle *attrs)
{
	u64 offset = 0;
	u16 page = 0;

	if (uverbs_copy_to(attrs, MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, &offset, sizeof(offset)) ||
	    uverbs_copy_to(attrs, MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, &page, sizeof(page)))
		return ERR_PTR(-EFAULT);
	return kzalloc(sizeof(struct ib_dm), GFP_KERNEL) ?: ERR_PTR(-ENOMEM);
}

int mlx5_ib_dealloc_dm(struct ib_dm *dm, struct uverbs_attr_bundle *attrs)
{
	kfree(dm);
	return 0;
}

/* Such an MR has no umem. */
struct ib_mr *mlx5_ib_reg_dm_mr(struct ib_pd *pd, struct ib_dm *dm, struct ib_dm_mr_attr *attr,
				struct uverbs_attr_bundle *attrs)
{
	struct mlx5_ib_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL);
	struct standin_job job;

	if (!mr)
		return ERR_PTR(-ENOMEM);
	job = standin_begin(STANDIN_MR, mr, &attrs->driver_udata, NULL, 0);
	return standin_end_mr(&job);
}

ADD_UVERBS_ATTRIBUTES_SIMPLE(device_memory, UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC,
	UVERBS_ATTR_PTR_OUT(MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, UVERBS_ATTR_TYPE(u64), UA_MANDATORY),
	UVERBS_ATTR_PTR_OUT(MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, UVERBS_ATTR_TYPE(u16), UA_OPTIONAL),
	UVERBS_ATTR_PTR_IN(MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE, UVERBS_ATTR_TYPE(u64), UA_OPTIONAL));

const struct uapi_definition mlx5_ib_memory_methods[] = {
	UAPI_DEF_CHAIN(mlx5_ib_devx_defs),
	UAPI_DEF_CHAIN_OBJ_TREE(UVERBS_OBJECT_DM, &device_memory),
	{}
};
