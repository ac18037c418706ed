// SPDX-License-Identifier: GPL-2.0 OR MIT
/* VMware's paravirtual adapter. It stands for every driver that qtrace has no table for. */
#include "standin.h"

#include <rdma/vmw_pvrdma-abi.h>

#define MAX_SGE 16

static int pvrdma_alloc_ucontext(struct ib_ucontext *context, struct ib_udata *udata)
{
	/* The provider keeps only 16 bits of the size. */
	struct pvrdma_alloc_ucontext_resp resp = { .qp_tab_size = STANDIN_MAX_ID - 1 };

	return standin_write(udata, &resp, sizeof(resp));
}

static struct ib_mr *pvrdma_reg_user_mr(struct ib_pd *pd, u64 addr, u64 len, u64 iova, int access,
					STANDIN_DMAH struct ib_udata *udata)
{
	struct ib_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL);
	struct ib_umem *umem;

	return mr ? standin_register(mr, &umem, addr, len, access, udata) : ERR_PTR(-ENOMEM);
}

static int pvrdma_create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr, standin_cq_arg *arg)
{
	struct pvrdma_create_cq req;
	struct standin_job job = standin_begin(STANDIN_CQ, cq, standin_cq_udata(arg), &req, sizeof(req));
	struct pvrdma_create_cq_resp resp = { .cqn = job.id };

	cq->cqe = attr->cqe;
	standin_pin(&job, "cq", req.buf_addr, req.buf_size, IB_ACCESS_LOCAL_WRITE);
	return standin_end(&job, &resp, sizeof(resp));
}

static int pvrdma_create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct pvrdma_create_qp req;
	struct standin_job job = standin_begin(STANDIN_QP, qp, udata, &req, sizeof(req));
	struct pvrdma_create_qp_resp resp = { .qpn = job.id, .qp_handle = job.id };

	qp->qp_num = job.id;
	if (!attr->srq)
		standin_pin(&job, "rq", req.rbuf_addr, req.rbuf_size, 0);
	standin_pin(&job, "sq", req.sbuf_addr, req.sbuf_size, 0);
	return standin_end(&job, &resp, sizeof(resp));
}
STANDIN_WRAP_CREATE_QP(pvrdma_create_qp, ib_qp)

const struct standin_model standin_pvrdma = {
	.name = "vmw_pvrdma0", .pci_vendor = 0x15ad, .pci_device = 0x0820,
	.max_send_sge = MAX_SGE, .max_recv_sge = MAX_SGE,
	.ops = {
		.driver_id = RDMA_DRIVER_VMW_PVRDMA,
		.uverbs_abi_ver = PVRDMA_UVERBS_ABI_VERSION,
		.alloc_ucontext = pvrdma_alloc_ucontext,
		.reg_user_mr = pvrdma_reg_user_mr,
		.create_cq = pvrdma_create_cq,
		STANDIN_QP_OPS(pvrdma_create_qp, ib_qp),
		.size_ib_cq = sizeof(struct ib_cq),
	},
};
