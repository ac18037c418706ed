// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * multitude DEVICE
 *
 * Makes RDMA objects in great numbers, as its input says. As in strain.c, a line is "TAG COMMAND NUMBER":
 *
 *	qps	makes QPs that stay, and posts one receive to each
 *	churn	the same, but destroys each at once
 *	mrs	makes registrations that stay, of 64 bytes each
 *
 * It answers with the faults inside post_recv, by getrusage.
 */
#define _GNU_SOURCE
#include <stdbool.h>

#include "queues.h"

static long use_qp(struct adapter *adapter, struct ibv_cq *cq, bool stays)
{
	struct ibv_qp_init_attr_ex init = qp_attributes(adapter->pd, cq, 64);
	struct ibv_qp *qp = made(ibv_create_qp_ex(adapter->context, &init));
	struct ibv_recv_wr request = { .sg_list = &adapter->message, .num_sge = 1 }, *bad;
	struct ibv_qp_attr attr = { .port_num = 1 };
	long faults;

	move_qp(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	faults = -faults_so_far();
	done(ibv_post_recv(qp, &request, &bad));
	faults += faults_so_far();
	if (!stays)
		done(ibv_destroy_qp(qp));
	return faults;
}

int main(int argc, char **argv)
{
	struct adapter adapter;
	struct ibv_cq *cq;
	char command[16];
	long tag, number;

	if (argc != 2)
		errx(2, "usage: multitude DEVICE");
	warm_up();
	adapter = open_adapter(argv[1]);
	cq = made(ibv_create_cq(adapter.context, 64, NULL, NULL, 0));
	dprintf(1, "%d #0\n", getpid());
	while (scanf("%ld %15s %ld", &tag, command, &number) == 3) {
		char *memory = cold_memory(64 * number + 1);
		long faults = 0;

		for (long i = 0; i < number; i++)
			if (!strcmp(command, "mrs"))
				made(ibv_reg_mr(adapter.pd, memory + 64 * i, 64, IBV_ACCESS_LOCAL_WRITE));
			else
				faults += use_qp(&adapter, cq, !strcmp(command, "qps"));
		dprintf(1, "%ld #%ld\n", faults, tag);
	}
	return 0;
}
