// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * shapes SHAPE DEVICE [wait]
 *
 * Makes RDMA objects of one less usual shape, and uses them. With "wait" it prints "ready" and
 * waits for a line before it ends.
 *
 * build: -lmlx5
 */
#define _GNU_SOURCE
#include <infiniband/mlx5dv.h>

#include "queues.h"

#define DEPTH 2048
#define REGION_BYTES (256 << 10)

/* Tests look for the names of these functions as call sites, so the compiler must keep them. */
#define CALL_SITE __attribute__((noipa))

static struct adapter adapter;
static struct ibv_cq *cq;

CALL_SITE static void write_entries(volatile char *ring, size_t bytes, const char *object, unsigned number)
{
	open_window();
	for (size_t at = 0; at < bytes; at += 64)
		ring[at] = 1;
	close_window("-", adapter.name, object, number);
}

static struct ibv_wq *new_wq(void)
{
	struct ibv_wq_init_attr attr = { .wq_type = IBV_WQT_RQ, .max_wr = 4 * DEPTH, .max_sge = 1, .pd = adapter.pd, .cq = cq };

	return made(ibv_create_wq(adapter.context, &attr));
}

static struct ibv_srq *new_srq(void)
{
	return made(ibv_create_srq(adapter.pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1, 0 } }));
}

static void resize_cq(void)
{
	end_round();
	done(ibv_resize_cq(cq, 4 * DEPTH));
}

static void resize_srq(void)
{
	struct ibv_srq *srq = new_srq();

	end_round();
	done(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 4 * DEPTH }, IBV_SRQ_MAX_WR));
}

/* The first change moves the MR, and the second only changes its rights. */
static void reregister(void)
{
	struct ibv_mr *mr = made(ibv_reg_mr(adapter.pd, cold_memory(REGION_BYTES), REGION_BYTES, IBV_ACCESS_LOCAL_WRITE));
	char *moved = cold_memory(2 * REGION_BYTES);

	end_round();
	if (ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, NULL, moved, 2 * REGION_BYTES, 0))
		err(1, "ibv_rereg_mr");
	write_entries(moved, REGION_BYTES, "mr", 0);
	if (ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ))
		err(1, "ibv_rereg_mr");
	write_entries(moved + REGION_BYTES, REGION_BYTES, "mr", 0);
}

/* A QP on an SRQ has no receive ring. */
static void shared_receives(void)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(adapter.pd, cq, DEPTH);

	attr.srq = new_srq();
	attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
	looped_qp(attr);
}

/* An RSS QP and a DC target have no ring at all. */
static void ringless(void)
{
	static uint8_t key[40];
	struct ibv_wq *wq = new_wq();
	struct ibv_qp_init_attr_ex rss = {
		.qp_type = IBV_QPT_RAW_PACKET, .pd = adapter.pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.rwq_ind_tbl = made(ibv_create_rwq_ind_table(adapter.context, &(struct ibv_rwq_ind_table_init_attr){ .ind_tbl = &wq })),
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, IBV_RX_HASH_SRC_IPV4 },
	};
	struct ibv_qp_init_attr_ex target = qp_attributes(adapter.pd, cq, 0);
	struct mlx5dv_qp_init_attr dc = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT };

	made(ibv_create_qp_ex(adapter.context, &rss));
	target.qp_type = IBV_QPT_DRIVER;
	target.srq = new_srq();
	made(mlx5dv_create_qp(adapter.context, &target, &dc));
}

static void raw_packet(void)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(adapter.pd, cq, DEPTH);

	attr.qp_type = IBV_QPT_RAW_PACKET;
	made(ibv_create_qp_ex(adapter.context, &attr));
}

CALL_SITE static void fill_work_queue(void)
{
	struct ibv_recv_wr request = { .sg_list = &adapter.message, .num_sge = 1 }, *bad;
	struct ibv_wq *wq = new_wq();

	open_window();
	for (; request.wr_id < 4 * DEPTH; request.wr_id++)
		if (ibv_post_wq_recv(wq, &request, &bad))
			errx(1, "the work queue is full");
	close_window("post_recv", adapter.name, "wq", wq->wq_num);
}

static void *allocate(struct ibv_pd *pd, void *context, size_t bytes, size_t alignment, uint64_t type)
{
	(void)pd, (void)context, (void)alignment;
	return type == MLX5DV_RES_TYPE_QP ? cold_memory(bytes) : IBV_ALLOCATOR_USE_DEFAULT;
}

static void keep(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
	(void)pd, (void)context, (void)memory, (void)type;
}

/* As UCX does: the ring is the application's own memory, which the provider leaves untouched. */
static void direct(void)
{
	struct ibv_parent_domain_init_attr domain = {
		.pd = adapter.pd, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS, .alloc = allocate, .free = keep,
	};
	struct ibv_qp *qp = looped_qp(qp_attributes(made(ibv_alloc_parent_domain(adapter.context, &domain)), cq, DEPTH));
	struct mlx5dv_qp rings = {};

	done(mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { qp, &rings } }, MLX5DV_OBJ_QP));
	write_entries(rings.sq.buf, rings.sq.wqe_cnt * rings.sq.stride, "qp", qp->qp_num);
}

static void devx(void)
{
	char *ring = cold_memory(REGION_BYTES);
	struct mlx5dv_devx_umem *umem = made(mlx5dv_devx_umem_reg(adapter.context, ring, REGION_BYTES, 0));

	write_entries(ring, REGION_BYTES, "devx", 0);
	end_round();
	done(mlx5dv_devx_umem_dereg(umem));
}

static void on_demand(void)
{
	char *region = cold_memory(REGION_BYTES);

	made(ibv_reg_mr(adapter.pd, region, REGION_BYTES, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND));
	write_entries(region, REGION_BYTES, "mr", 0);
}

/* The offset into the dma-buf is also an address of this process, whose faults are not the MR's. */
static void device_memory(void)
{
	struct ibv_dm *dm = made(ibv_alloc_dm(adapter.context, &(struct ibv_alloc_dm_attr){ .length = 1024 }));
	char *lookalike = cold_memory(REGION_BYTES);

	made(ibv_reg_dm_mr(adapter.pd, dm, 0, 1024, IBV_ACCESS_ZERO_BASED));
	/* Before Linux 5.12 there is no such command. */
	if (!ibv_reg_dmabuf_mr(adapter.pd, (uintptr_t)lookalike, REGION_BYTES, 0, STDIN_FILENO, IBV_ACCESS_LOCAL_WRITE) &&
	    errno != EPROTONOSUPPORT)
		err(1, "ibv_reg_dmabuf_mr");
	memset(lookalike, 1, REGION_BYTES);
}

/* Real traffic, for soft-RoCE. The completions go to an array that nothing has touched. */
CALL_SITE static void poll_into_cold_array(void)
{
	const int messages = 256;
	struct ibv_qp *qp = looped_qp(qp_attributes(adapter.pd, cq, messages));
	struct ibv_wc *completions = (void *)cold_memory(2 * messages * sizeof(*completions));
	struct ibv_send_wr send = send_request(&adapter.message, 1, IBV_SEND_SIGNALED), *bad_send;
	struct ibv_recv_wr receive = { .sg_list = &adapter.message, .num_sge = 1 }, *bad_receive;
	int count = 0, status = 0;

	open_window();
	for (int i = 0; i < messages && !status; i++)
		status = ibv_post_recv(qp, &receive, &bad_receive);
	close_window("post_recv", adapter.name, "qp", qp->qp_num);
	open_window();
	for (int i = 0; i < messages && !status; i++)
		status = ibv_post_send(qp, &send, &bad_send);
	close_window("post_send", adapter.name, "qp", qp->qp_num);
	done(status);

	open_window();
	while (count < 2 * messages && (status = ibv_poll_cq(cq, 2 * messages - count, completions + count)) >= 0)
		count += status;
	close_window("poll_cq", adapter.name, "cq", 0);
	for (int i = 0; i < 2 * messages; i++)
		if (i >= count || completions[i].status != IBV_WC_SUCCESS)
			errx(1, "completion %d: %s", i, ibv_wc_status_str(completions[i].status));
}

static const struct { const char *name; void (*make)(void); } shapes[] = {
	{ "resize-cq", resize_cq }, { "resize-srq", resize_srq }, { "reregister", reregister },
	{ "shared-receives", shared_receives }, { "ringless", ringless }, { "raw-packet", raw_packet },
	{ "work-queue", fill_work_queue }, { "direct", direct }, { "devx", devx }, { "on-demand", on_demand },
	{ "device-memory", device_memory }, { "cold-completions", poll_into_cold_array },
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc >= 3 && i < sizeof(shapes) / sizeof(*shapes); i++) {
		if (strcmp(argv[1], shapes[i].name))
			continue;
		witness_start();
		adapter = open_adapter(argv[2]);
		cq = made(ibv_create_cq(adapter.context, DEPTH, NULL, NULL, 0));
		shapes[i].make();
		end_round();
		if (argc > 3)
			pause_for_input("ready");
		return 0;
	}
	errx(2, "usage: shapes SHAPE DEVICE [wait]");
}
