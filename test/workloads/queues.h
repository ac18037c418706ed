/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The set-up that workloads share, in what is common to C and C++. Every failure ends the program. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>

#include "witness.h"

#define MESSAGE_BYTES 32	/* the most that every provider sends inline */

struct adapter {
	const char *name;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_sge message;	/* registered, and resident */
};

#define made(pointer) ({ __typeof__(pointer) made_ = (pointer); if (!made_) err(1, "%s", #pointer); made_; })
#define done(status) do { if ((errno = (status))) err(1, "%s", #status); } while (0)

static inline struct adapter open_adapter(const char *name)
{
	struct ibv_device **list = made(ibv_get_device_list(NULL));
	char *payload = cold_memory(MESSAGE_BYTES);
	struct adapter adapter;

	while (*list && strcmp(ibv_get_device_name(*list), name))
		list++;
	if (!*list)
		errx(1, "no device %s", name);
	adapter.name = name;
	adapter.context = made(ibv_open_device(*list));
	adapter.pd = made(ibv_alloc_pd(adapter.context));
	adapter.message.addr = (uintptr_t)payload;
	adapter.message.length = MESSAGE_BYTES;
	adapter.message.lkey = made(ibv_reg_mr(adapter.pd, payload, MESSAGE_BYTES, IBV_ACCESS_LOCAL_WRITE))->lkey;
	return adapter;
}

static inline struct ibv_qp_init_attr_ex qp_attributes(struct ibv_pd *pd, struct ibv_cq *cq, unsigned depth)
{
	struct ibv_qp_init_attr_ex attr;

	memset(&attr, 0, sizeof(attr));
	attr.qp_type = IBV_QPT_RC;
	attr.send_cq = attr.recv_cq = cq;
	attr.cap.max_send_wr = attr.cap.max_recv_wr = depth;
	attr.cap.max_send_sge = attr.cap.max_recv_sge = 1;
	attr.comp_mask = IBV_QP_INIT_ATTR_PD;
	attr.pd = pd;
	return attr;
}

static inline void move_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	done(ibv_modify_qp(qp, attr, IBV_QP_STATE | mask));
}

/* Makes an RC QP that is connected to itself. */
static inline struct ibv_qp *looped_qp(struct ibv_qp_init_attr_ex init)
{
	struct ibv_qp *qp = made(ibv_create_qp_ex(init.pd->context, &init));
	struct ibv_port_attr port;
	struct ibv_qp_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.port_num = attr.ah_attr.port_num = attr.ah_attr.dlid = 1;
	attr.path_mtu = IBV_MTU_1024;
	attr.dest_qp_num = qp->qp_num;
	attr.max_rd_atomic = attr.max_dest_rd_atomic = 1;
	attr.min_rnr_timer = 12;
	attr.timeout = 18;
	attr.retry_cnt = attr.rnr_retry = 7;
	done(ibv_query_port(qp->context, 1, &port));
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		attr.ah_attr.is_global = attr.ah_attr.grh.hop_limit = attr.ah_attr.grh.sgid_index = 1;
		done(ibv_query_gid(qp->context, 1, 1, &attr.ah_attr.grh.dgid));
	}
	move_qp(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move_qp(qp, &attr, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move_qp(qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		IBV_QP_MAX_QP_RD_ATOMIC);
	return qp;
}

static inline struct ibv_send_wr send_request(struct ibv_sge *list, int sges, unsigned flags)
{
	struct ibv_send_wr request;

	memset(&request, 0, sizeof(request));
	request.sg_list = list;
	request.num_sge = sges;
	request.opcode = IBV_WR_SEND;
	request.send_flags = flags;
	return request;
}
