// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * DEVX: umems, and the queues that a program builds in them with firmware commands. This file plays
 * the firmware too, and reads the commands by the kernel's mlx5_ifc.h. Names are the real driver's.
 */
#include "mlx5.h"

#include <linux/mlx5/device.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/uverbs_std_types.h>

#define UVERBS_MODULE_NAME mlx5_ib
#include <rdma/uverbs_named_ioctl.h>

#if LINUX_5_10
#define MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP (MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID + 1)
#endif

#define RECORD_BYTES 8
#define HEADER_BYTES 16	/* of any command or reply; the object's number is in the third word */

/* The header leaves most umem fields reserved, so they are found from a neighbour that it names. */
#define NEAR(type, p, field, bytes) ((const u8 *)(p) + MLX5_BYTE_OFF(type, field) + (bytes))

struct devx_umem {
	struct ib_umem *umem;
	u32 dinbox[HEADER_BYTES / 4];	/* the command that destroys it */
};

struct devx_obj { u64 obj_id; };

static u32 word32(const u8 *at) { return be32_to_cpup((const __be32 *)at); }
static u64 word64(const u8 *at) { return (u64)word32(at) << 32 | word32(at + 4); }

static int UVERBS_HANDLER(MLX5_IB_METHOD_DEVX_UMEM_REG)(struct uverbs_attr_bundle *attrs)
{
	struct ib_uobject *uobject = uverbs_attr_get_uobject(attrs, MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE);
	struct standin_job job;
	struct devx_umem *devx;
	u64 addr, len;
	u32 access;

	if (uverbs_copy_from(&addr, attrs, MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR) ||
	    uverbs_copy_from(&len, attrs, MLX5_IB_ATTR_DEVX_UMEM_REG_LEN) ||
	    uverbs_get_flags32(&access, attrs, MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS, IB_ACCESS_SUPPORTED))
		return -EINVAL;
	devx = kzalloc(sizeof(*devx), GFP_KERNEL);
	if (!devx)
		return -ENOMEM;
	job = standin_begin(STANDIN_DEVX, devx, &attrs->driver_udata, NULL, 0);
	job.numbered = true;
	job.number = uobject->id;
	MLX5_SET(general_obj_in_cmd_hdr, devx->dinbox, opcode, MLX5_CMD_OP_DESTROY_UMEM);
	MLX5_SET(general_obj_in_cmd_hdr, devx->dinbox, obj_id, job.id);
	devx->umem = standin_pin(&job, "devx", addr, len, access);
	if (standin_end(&job, NULL, 0)) {
		kfree(devx);
		return job.err;
	}
	uobject->object = devx;
	uverbs_finalize_uobj_create(attrs, MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE);
	return uverbs_copy_to(attrs, MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, &job.id, sizeof(job.id));
}

/* The firmware refuses a ring that does not lie in its umem. */
static void place(struct standin_job *job, const char *kind, u32 umem_id, u64 offset, u64 bytes)
{
	u64 addr, len;

	if (bytes && standin_find_umem(job, umem_id, &addr, &len) && standin_require(job, offset <= len && bytes <= len - offset))
		standin_label(job, kind, addr + offset, bytes);
}

static void create_cq(struct standin_job *job, const void *in)
{
	const void *cqc = MLX5_ADDR_OF(create_cq_in, in, cq_context);

	place(job, "cq", word32(NEAR(create_cq_in, in, cq_umem_valid, -4)), word64(NEAR(create_cq_in, in, cq_umem_valid, -12)),
	      (MLX5_GET(cqc, cqc, cqe_sz) ? 128ULL : 64ULL) << MLX5_GET(cqc, cqc, log_cq_size));
	place(job, "doorbell", word32(NEAR(cqc, cqc, status, 4)), MLX5_GET64(cqc, cqc, dbr_addr), RECORD_BYTES);
}

static void create_qp(struct standin_job *job, const void *in)
{
	const void *qpc = MLX5_ADDR_OF(create_qp_in, in, qpc);
	u32 umem_id = word32(NEAR(create_qp_in, in, wq_umem_valid, -4));
	u64 offset = word64(NEAR(create_qp_in, in, wq_umem_valid, -12)), rq_bytes = 0;

	if (!MLX5_GET(qpc, qpc, rq_type))
		rq_bytes = 16ULL << MLX5_GET(qpc, qpc, log_rq_stride) << MLX5_GET(qpc, qpc, log_rq_size);
	place(job, "rq", umem_id, offset, rq_bytes);
	if (!MLX5_GET(qpc, qpc, no_sq))
		place(job, "sq", umem_id, offset + rq_bytes, 64ULL << MLX5_GET(qpc, qpc, log_sq_size));
	place(job, "doorbell", word32(qpc + MLX5_ST_SZ_BYTES(qpc) - 4), MLX5_GET64(qpc, qpc, dbr_addr), RECORD_BYTES);
}

static void create_wq(struct standin_job *job, const char *kind, const void *wq)
{
	place(job, kind, word32(NEAR(wq, wq, dbr_umem_valid, 8)), word64(NEAR(wq, wq, dbr_umem_valid, 12)),
	      1ULL << MLX5_GET(wq, wq, log_wq_stride) << MLX5_GET(wq, wq, log_wq_sz));
	place(job, "doorbell", word32(NEAR(wq, wq, dbr_umem_valid, 4)), MLX5_GET64(wq, wq, dbr_addr), RECORD_BYTES);
}

static bool starts(struct standin_job *job, enum standin_object object, bool is_long_enough)
{
	job->object = object;
	return standin_require(job, is_long_enough);
}

#define STARTS(object, command) starts(job, object, len >= MLX5_ST_SZ_BYTES(command))

/* Any other command makes an object that has no memory. */
static void execute(struct standin_job *job, const void *in, size_t len)
{
	switch (MLX5_GET(general_obj_in_cmd_hdr, in, opcode)) {
	case MLX5_CMD_OP_CREATE_CQ:
		if (STARTS(STANDIN_CQ, create_cq_in))
			create_cq(job, in);
		break;
	case MLX5_CMD_OP_CREATE_QP:
		if (STARTS(STANDIN_QP, create_qp_in))
			create_qp(job, in);
		break;
	case MLX5_CMD_OP_CREATE_RMP:
		if (STARTS(STANDIN_SRQ, create_rmp_in))
			create_wq(job, "srq", MLX5_ADDR_OF(create_rmp_in, in, ctx.wq));
		break;
	case MLX5_CMD_OP_CREATE_XRQ:
		if (STARTS(STANDIN_SRQ, create_xrq_in))
			create_wq(job, "srq", MLX5_ADDR_OF(create_xrq_in, in, xrq_context.wq));
		break;
	case MLX5_CMD_OP_CREATE_SQ:
		if (STARTS(STANDIN_WQ, create_sq_in))
			create_wq(job, "sq", MLX5_ADDR_OF(create_sq_in, in, ctx.wq));
		break;
	case MLX5_CMD_OP_CREATE_RQ:
		if (STARTS(STANDIN_WQ, create_rq_in))
			create_wq(job, "rwq", MLX5_ADDR_OF(create_rq_in, in, ctx.wq));
		break;
	}
}

static int UVERBS_HANDLER(MLX5_IB_METHOD_DEVX_OBJ_CREATE)(struct uverbs_attr_bundle *attrs)
{
	const void *in = uverbs_attr_get_alloced_ptr(attrs, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
	struct devx_obj *obj = kzalloc(sizeof(*obj), GFP_KERNEL);
	u32 out[HEADER_BYTES / 4] = {};
	struct standin_job job;

	if (!obj)
		return -ENOMEM;
	job = standin_begin(STANDIN_WQ, obj, &attrs->driver_udata, NULL, 0);
	job.numbered = true;
	job.number = job.id;
	obj->obj_id = (u64)MLX5_GET(general_obj_in_cmd_hdr, in, opcode) << 32 | job.id;
	execute(&job, in, uverbs_attr_get_len(attrs, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN));
	MLX5_SET(general_obj_out_cmd_hdr, out, obj_id, job.id);
	if (!job.err)
		job.err = uverbs_copy_to(attrs, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, out, sizeof(out));
	if (standin_end(&job, NULL, 0)) {
		kfree(obj);
		return job.err;
	}
	uverbs_attr_get_uobject(attrs, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE)->object = obj;
	return 0;
}

static int UVERBS_HANDLER(MLX5_IB_METHOD_DEVX_OBJ_MODIFY)(struct uverbs_attr_bundle *attrs)
{
	const void *in = uverbs_attr_get_alloced_ptr(attrs, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN);
	struct devx_obj *obj = uverbs_attr_get_obj(attrs, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE);
	u32 out[HEADER_BYTES / 4] = {};

	if (MLX5_GET(rst2init_qp_in, in, qpn) != (u32)obj->obj_id)
		return -EINVAL;
	return uverbs_copy_to(attrs, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT, out, sizeof(out));
}

static int devx_cleanup(struct ib_uobject *uobject, enum rdma_remove_reason why, struct uverbs_attr_bundle *attrs)
{
	standin_release(uobject->object);
	kfree(uobject->object);
	return 0;
}

DECLARE_UVERBS_NAMED_METHOD(MLX5_IB_METHOD_DEVX_UMEM_REG,
	UVERBS_ATTR_IDR(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, MLX5_IB_OBJECT_DEVX_UMEM, UVERBS_ACCESS_NEW, UA_MANDATORY),
	UVERBS_ATTR_PTR_IN(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR, UVERBS_ATTR_TYPE(u64), UA_MANDATORY),
	UVERBS_ATTR_PTR_IN(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN, UVERBS_ATTR_TYPE(u64), UA_MANDATORY),
	UVERBS_ATTR_FLAGS_IN(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS, enum ib_access_flags),
	UVERBS_ATTR_PTR_IN(MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP, UVERBS_ATTR_TYPE(u64), UA_OPTIONAL),
	UVERBS_ATTR_PTR_OUT(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, UVERBS_ATTR_TYPE(u32), UA_MANDATORY));

DECLARE_UVERBS_NAMED_METHOD_DESTROY(MLX5_IB_METHOD_DEVX_UMEM_DEREG,
	UVERBS_ATTR_IDR(MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE, MLX5_IB_OBJECT_DEVX_UMEM, UVERBS_ACCESS_DESTROY, UA_MANDATORY));

DECLARE_UVERBS_NAMED_OBJECT(MLX5_IB_OBJECT_DEVX_UMEM, UVERBS_TYPE_ALLOC_IDR(devx_cleanup),
	&UVERBS_METHOD(MLX5_IB_METHOD_DEVX_UMEM_REG), &UVERBS_METHOD(MLX5_IB_METHOD_DEVX_UMEM_DEREG));

DECLARE_UVERBS_NAMED_METHOD(MLX5_IB_METHOD_DEVX_OBJ_CREATE,
	UVERBS_ATTR_IDR(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, MLX5_IB_OBJECT_DEVX_OBJ, UVERBS_ACCESS_NEW, UA_MANDATORY),
	UVERBS_ATTR_PTR_IN(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN, UVERBS_ATTR_MIN_SIZE(HEADER_BYTES), UA_MANDATORY, UA_ALLOC_AND_COPY),
	UVERBS_ATTR_PTR_OUT(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, UVERBS_ATTR_MIN_SIZE(HEADER_BYTES), UA_MANDATORY));

DECLARE_UVERBS_NAMED_METHOD(MLX5_IB_METHOD_DEVX_OBJ_MODIFY,
	UVERBS_ATTR_IDR(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE, MLX5_IB_OBJECT_DEVX_OBJ, UVERBS_ACCESS_READ, UA_MANDATORY),
	UVERBS_ATTR_PTR_IN(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN, UVERBS_ATTR_MIN_SIZE(HEADER_BYTES), UA_MANDATORY, UA_ALLOC_AND_COPY),
	UVERBS_ATTR_PTR_OUT(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT, UVERBS_ATTR_MIN_SIZE(HEADER_BYTES), UA_MANDATORY));

DECLARE_UVERBS_NAMED_METHOD_DESTROY(MLX5_IB_METHOD_DEVX_OBJ_DESTROY,
	UVERBS_ATTR_IDR(MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE, MLX5_IB_OBJECT_DEVX_OBJ, UVERBS_ACCESS_DESTROY, UA_MANDATORY));

DECLARE_UVERBS_NAMED_OBJECT(MLX5_IB_OBJECT_DEVX_OBJ, UVERBS_TYPE_ALLOC_IDR(devx_cleanup),
	&UVERBS_METHOD(MLX5_IB_METHOD_DEVX_OBJ_CREATE), &UVERBS_METHOD(MLX5_IB_METHOD_DEVX_OBJ_MODIFY),
	&UVERBS_METHOD(MLX5_IB_METHOD_DEVX_OBJ_DESTROY));

const struct uapi_definition mlx5_ib_devx_defs[] = {
	UAPI_DEF_CHAIN_OBJ_TREE_NAMED(MLX5_IB_OBJECT_DEVX_UMEM),
	UAPI_DEF_CHAIN_OBJ_TREE_NAMED(MLX5_IB_OBJECT_DEVX_OBJ),
	{}
};
