/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* A QP on rxe0 that sends to itself. What arrives shows which pages the device has. */
#pragma once

#include <sched.h>

#include "queues.h"

/* Tests look for the names of these functions as call sites, so the compiler must keep their frames. */
#define CALL_SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define READ_WRITE (PROT_READ | PROT_WRITE)

#define sure(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

static struct {
	struct adapter adapter;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *far_end;
} wire;

static inline __attribute__((always_inline)) struct ibv_mr *try_register(void *memory, size_t bytes)
{
	return ibv_reg_mr(wire.adapter.pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE);
}

static inline void open_wire(size_t most_bytes)
{
	wire.adapter = open_adapter("rxe0");
	wire.cq = made(ibv_create_cq(wire.adapter.context, 16, NULL, NULL, 0));
	wire.qp = looped_qp(qp_attributes(wire.adapter.pd, wire.cq, 4));
	wire.far_end = made(try_register(cold_memory(most_bytes), most_bytes));
}

/* Has the device copy the first bytes of one registration to another. */
static inline void transfer(struct ibv_mr *from, struct ibv_mr *to, size_t bytes)
{
	struct ibv_sge source = { (uintptr_t)from->addr, bytes, from->lkey }, sink = { (uintptr_t)to->addr, bytes, to->lkey };
	struct ibv_recv_wr receive = { .sg_list = &sink, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = send_request(&source, 1, IBV_SEND_SIGNALED), *bad_send;
	struct ibv_wc completion;

	done(ibv_post_recv(wire.qp, &receive, &bad_receive));
	done(ibv_post_send(wire.qp, &send, &bad_send));
	for (int left = 2; left; left--) {
		while (!ibv_poll_cq(wire.cq, 1, &completion))
			sched_yield();
		if (completion.status)
			errx(1, "%s", ibv_wc_status_str(completion.status));
	}
}

/* Linux 6.13 has these, and Debian 12's headers do not. */
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#define MADV_GUARD_REMOVE 103
#endif
