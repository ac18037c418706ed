//go:build workload

#define _GNU_SOURCE
#include <err.h>
#include <string.h>
#include <sys/resource.h>

#include "_cgo_export.h"

#define NEED(call) ({ __auto_type result_ = (call); if (!result_) err(1, #call); result_; })
#define CHECK(call) do { int status_ = (call); if (status_) errx(1, #call ": %d", status_); } while (0)

enum { PORT = 1, GID_INDEX = 1 };

struct ibv_pd *open_domain(const char *name)
{
	for (struct ibv_device **device = NEED(ibv_get_device_list(NULL)); *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			return NEED(ibv_alloc_pd(NEED(ibv_open_device(*device))));
	errx(1, "no device %s", name);
}

static void connect_to_self(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = PORT, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.min_rnr_timer = 12, .timeout = 20, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = PORT, .grh = { .sgid_index = GID_INDEX, .hop_limit = 1 } },
	};

	CHECK(ibv_query_gid(qp->context, PORT, GID_INDEX, &attr.ah_attr.grh.dgid));
	CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

void send_to_self(struct ibv_pd *pd, void *from, void *to, size_t bytes)
{
	struct ibv_mr *source = NEED(ibv_reg_mr(pd, from, bytes, IBV_ACCESS_LOCAL_WRITE));
	struct ibv_mr *target = NEED(ibv_reg_mr(pd, to, bytes, IBV_ACCESS_LOCAL_WRITE));
	struct ibv_cq *cq = NEED(ibv_create_cq(pd->context, 2, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
	struct ibv_qp *qp = NEED(ibv_create_qp(pd, &init));
	struct ibv_sge gather = { (uintptr_t)from, bytes, source->lkey }, scatter = { (uintptr_t)to, bytes, target->lkey };
	struct ibv_send_wr send = { .sg_list = &gather, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad_send;
	struct ibv_recv_wr receive = { .sg_list = &scatter, .num_sge = 1 }, *bad_receive;

	connect_to_self(qp);
	CHECK(ibv_post_recv(qp, &receive, &bad_receive));
	CHECK(ibv_post_send(qp, &send, &bad_send));
	for (int pending = 2; pending;) {
		struct ibv_wc completion = {};
		int polled = ibv_poll_cq(cq, 1, &completion);

		CHECK(polled < 0 ? polled : (int)completion.status);
		pending -= polled;
	}
	CHECK(ibv_destroy_qp(qp) || ibv_destroy_cq(cq) || ibv_dereg_mr(source) || ibv_dereg_mr(target));
}

static void *take(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t resource)
{
	return domain_alloc(size, alignment, resource);
}

static void give_back(struct ibv_pd *pd, void *context, void *memory, uint64_t resource)
{
	domain_free(memory);
}

static long thread_faults(void)
{
	struct rusage usage;

	CHECK(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_minflt + usage.ru_majflt;
}

long fill_srq(struct ibv_pd *pd, unsigned depth)
{
	struct ibv_parent_domain_init_attr parent = {
		.pd = pd, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS, .alloc = take, .free = give_back,
	};
	struct ibv_pd *domain = NEED(ibv_alloc_parent_domain(pd->context, &parent));
	struct ibv_srq_init_attr init = { .attr = { depth, 1, 0 } };
	struct ibv_srq *srq = NEED(ibv_create_srq(domain, &init));
	struct ibv_sge scatter = {};
	struct ibv_recv_wr receive = { .sg_list = &scatter, .num_sge = 1 }, *bad;
	long faults = thread_faults();

	for (unsigned i = 0; i < depth; i++)
		CHECK(ibv_post_srq_recv(srq, &receive, &bad));
	faults = thread_faults() - faults;
	CHECK(ibv_destroy_srq(srq) || ibv_dealloc_pd(domain));
	return faults;
}
