// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * memlock leak|adapters|namespace
 *
 * Meets a memlock limit of 4 MiB, and prints "memlock VARIANT PID ERRNO".
 *
 * leak       registrations that are never released leave no room for a QP
 * adapters   one range goes to each device in turn
 * namespace  it has every capability, but in a user namespace of its own
 */
#define _GNU_SOURCE
#include <sched.h>
#include <sys/resource.h>

#include "queues.h"

#define MIB (1UL << 20)
#define NOBODY 65534

/* Tests look for the names of these functions as call sites, so the compiler must keep them. */
#define CALL_SITE __attribute__((noipa))

CALL_SITE static void leaky_connect(struct ibv_pd *pd)
{
	made(ibv_reg_mr(pd, cold_memory(MIB / 4), MIB / 4, IBV_ACCESS_LOCAL_WRITE));
}

CALL_SITE static int innocent_queue(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(pd, cq, 8192);

	return ibv_create_qp_ex(pd->context, &attr) ? 0 : errno;
}

CALL_SITE static int register_pool(struct ibv_pd *pd, void *pool, size_t bytes)
{
	return ibv_reg_mr(pd, pool, bytes, IBV_ACCESS_LOCAL_WRITE) ? 0 : errno;
}

int main(int argc, char **argv)
{
	struct adapter adapters[] = { open_adapter("hns_0"), open_adapter("mlx5_0"), open_adapter("rxe0") };
	struct ibv_cq *cq = made(ibv_create_cq(adapters[0].context, 16, NULL, NULL, 0));
	const char *variant = argc > 1 ? argv[1] : "";
	char *pool = cold_memory(8 * MIB);
	int error = 0;

	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4 * MIB, 4 * MIB }) ||
	    (strcmp(variant, "namespace") ? setuid(NOBODY) : unshare(CLONE_NEWUSER)))
		err(1, "cannot give up CAP_IPC_LOCK");
	if (!strcmp(variant, "leak")) {
		for (int i = 0; i < 15; i++)
			leaky_connect(adapters[2].pd);
		error = innocent_queue(adapters[0].pd, cq);
	} else if (!strcmp(variant, "adapters")) {
		for (int i = 0; i < 3 && !error; i++)
			error = register_pool(adapters[i].pd, pool, 3 * MIB / 2);
	} else {
		error = register_pool(adapters[2].pd, pool, 8 * MIB);
	}
	printf("memlock %s %d %d\n", variant, getpid(), error);
	return !error;
}
