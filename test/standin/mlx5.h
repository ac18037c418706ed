/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef STANDIN_MLX5_H
#define STANDIN_MLX5_H

#include "standin.h"

#if SINCE(6, 12)
typedef struct uverbs_attr_bundle standin_dmabuf_arg;
#define standin_dmabuf_udata(arg) (&(arg)->driver_udata)
#else
typedef struct ib_udata standin_dmabuf_arg;
#define standin_dmabuf_udata(arg) (arg)
#endif

#if SINCE(6, 17)
#define standin_unbound_queue system_dfl_wq
#else
#define standin_unbound_queue system_unbound_wq
#endif

struct mlx5_ib_mr {
	struct ib_mr ibmr;
	struct ib_umem *umem;
	struct mlx5_ib_mr *parent;	/* of a part of an implicit registration */
	struct list_head standin_link;
	struct ib_umem standin_dmabuf;
};

/* The whole job of a zeroed, kmalloc'ed MR. */
struct ib_mr *mlx5_ib_reg_on_demand(struct mlx5_ib_mr *mr, struct ib_pd *pd, u64 addr, u64 len, int access, struct ib_udata *udata);
int mlx5_ib_advise_mr(struct ib_pd *pd, enum ib_uverbs_advise_mr_advice advice, u32 flags, struct ib_sge *list, u32 count,
		      struct uverbs_attr_bundle *attrs);
int mlx5_ib_dereg_mr(struct ib_mr *mr, struct ib_udata *udata);
struct ib_mr *mlx5_ib_reg_user_mr(struct ib_pd *pd, u64 addr, u64 len, u64 iova, int access, STANDIN_DMAH struct ib_udata *udata);
struct ib_mr *mlx5_ib_reg_user_mr_dmabuf(struct ib_pd *pd, u64 offset, u64 len, u64 iova, int fd, int access,
					 STANDIN_DMAH standin_dmabuf_arg *arg);
standin_rereg_result mlx5_ib_rereg_user_mr(struct ib_mr *mr, int flags, u64 addr, u64 len, u64 iova, int access,
					   struct ib_pd *pd, struct ib_udata *udata);
struct ib_dm *mlx5_ib_alloc_dm(struct ib_device *device, struct ib_ucontext *context, struct ib_dm_alloc_attr *attr,
			       struct uverbs_attr_bundle *attrs);
int mlx5_ib_dealloc_dm(struct ib_dm *dm, struct uverbs_attr_bundle *attrs);
struct ib_mr *mlx5_ib_reg_dm_mr(struct ib_pd *pd, struct ib_dm *dm, struct ib_dm_mr_attr *attr,
				struct uverbs_attr_bundle *attrs);

extern const struct uapi_definition mlx5_ib_memory_methods[], mlx5_ib_devx_defs[];

#endif
