/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the RDMA core asks of a driver differs between Linux 5.10 and the newest kernel. */
#ifndef STANDIN_COMPAT_H
#define STANDIN_COMPAT_H

#include <linux/version.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/uverbs_ioctl.h>

#define SINCE(major, minor) (LINUX_VERSION_CODE >= KERNEL_VERSION(major, minor, 0))
/* Debian has no kernel between 5.10 and 6.1. */
#define LINUX_5_10 (!SINCE(6, 1))

#if SINCE(7, 2)
#define ib_umem_get ib_umem_get_va
#endif

#if SINCE(7, 1)
#define resize_cq resize_user_cq
typedef unsigned int standin_entries;
#else
typedef int standin_entries;
#endif

/* The last parameters of reg_user_mr and its like, and arguments for them. */
#if SINCE(6, 17)
#define STANDIN_DMAH struct ib_dmah *dmah,
#define STANDIN_NO_DMAH NULL,
#else
#define STANDIN_DMAH
#define STANDIN_NO_DMAH
#endif

#if SINCE(6, 11)
typedef struct uverbs_attr_bundle standin_cq_arg;
#define standin_cq_udata(arg) (&(arg)->driver_udata)
#else
typedef struct ib_udata standin_cq_arg;
#define standin_cq_udata(arg) (arg)
#endif

#if LINUX_5_10

typedef u8 standin_port;
#define standin_sg_table(umem) (&(umem)->sg_head)
#define standin_list_pages(umem, pages, count) \
	(sg_alloc_table_from_pages(&(umem)->sg_head, pages, count, 0, (count) << PAGE_SHIFT, GFP_KERNEL) ?: \
	 ((umem)->sg_nents = (umem)->sg_head.nents, 0))
/* SRQs have no number in "rdma res" yet, so the handle stands for it. */
#define standin_srq_number(srq) (((struct ib_uobject *)(srq)->uobject)->id)
/* A re-registration changes the MR in place, and returns only an error. */
typedef int standin_rereg_result;
#define standin_rereg_done(err) (err)

/* The driver allocates a QP, and frees it. The function to create one is wrapped for that. */
#define STANDIN_QP_OPS(create, type) .create_qp = create##_allocated
#define STANDIN_WRAP_CREATE_QP(create, type)                                                                     \
	static struct ib_qp *create##_allocated(struct ib_pd *pd, struct ib_qp_init_attr *attr, struct ib_udata *udata) \
	{                                                                                                        \
		struct ib_qp *qp = kzalloc(sizeof(struct type), GFP_KERNEL);                                     \
		int err = qp ? create(qp, attr, udata) : -ENOMEM;                                                \
                                                                                                                 \
		if (!err)                                                                                        \
			return qp;                                                                               \
		kfree(qp);                                                                                       \
		return ERR_PTR(err);                                                                             \
	}

#else

typedef u32 standin_port;
#define standin_sg_table(umem) (&(umem)->sgt_append.sgt)
#define standin_list_pages(umem, pages, count) \
	sg_alloc_append_table_from_pages(&(umem)->sgt_append, pages, count, 0, (count) << PAGE_SHIFT, UINT_MAX, 0, GFP_KERNEL)
#define standin_srq_number(srq) ((srq)->res.id)
typedef struct ib_mr *standin_rereg_result;
#define standin_rereg_done(err) ERR_PTR(err)
#define STANDIN_QP_OPS(create, type) .create_qp = create, .size_ib_qp = sizeof(struct type)
#define STANDIN_WRAP_CREATE_QP(create, type)

#endif

#endif
