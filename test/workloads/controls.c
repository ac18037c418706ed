// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * controls SEED STEPS [attach]
 *
 * Creates, changes and destroys objects at random on five devices. Each step prints
 *
 *	step PID NUMBER VMPIN NANOSECONDS ACTION OBJECT ERRNO IN_CALLS
 *
 * and then gives MADV_NORMAL to one page, which marks its end in a trace. NANOSECONDS is the time
 * in the verb, and IN_CALLS the part of it in write and ioctl. After the last step it prints
 * "holding PID" and waits for a line. With "attach" it also prints "ready" and waits when half of
 * the steps are done. With LARGE set, registrations and queues are large enough for calls to take
 * milliseconds on a real machine.
 */
#define _GNU_SOURCE
#include <rdma/ib_user_verbs.h>
#include <stdbool.h>
#include <time.h>

#include "queues.h"

#define SLOTS 24
#define ARENA_BYTES (large ? 256 << 20 : 4 << 20)
#define LARGE_BYTES (8 << 20)

enum type { MR, WRITTEN_MR, CQ, QP, SRQ, WQ, TYPES };
static const char *const type_names[] = { "mr", "mr", "cq", "qp", "srq", "wq" };

static struct device {
	const char *name;
	bool reregisters, resizes, has_srq, has_wq;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
} devices[] = {
	{ "rxe0", .resizes = true, .has_srq = true },
	{ "hns_0", .reregisters = true, .has_srq = true },
	{ "mlx5_0", .reregisters = true, .resizes = true, .has_srq = true, .has_wq = true },
	{ "mthca0", .resizes = true, .has_srq = true },
	{ .name = "erdma_0" },
};
#define DEVICES (sizeof(devices) / sizeof(*devices))

static struct slot {
	struct device *device;	/* NULL if it is empty */
	enum type type;
	void *object;
	uint32_t handle;	/* of a registration that was made by write */
	bool moved;
} slots[SLOTS];

static char *arena, *marker;
static bool large;
static int steps_done;
static long began, took, in_calls;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

static long timed_call(long number, long fd, long first, long second)
{
	long before = now(), result = syscall(number, fd, first, second);

	in_calls += now() - before;
	return result;
}

/* libibverbs calls these in place of the C library's. */
ssize_t write(int fd, const void *data, size_t bytes) { return timed_call(SYS_write, fd, (long)data, bytes); }

int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;
	long argument;

	va_start(rest, request);
	argument = va_arg(rest, long);
	va_end(rest);
	return timed_call(SYS_ioctl, fd, request, argument);
}

#define timed(call) ({ in_calls = 0; began = now(); __typeof__(call) result_ = (call); took = now() - began; result_; })

static long pinned_bytes(void)
{
	FILE *status = made(fopen("/proc/self/status", "r"));
	char line[256];
	long kib = -1;

	while (fgets(line, sizeof(line), status) && sscanf(line, "VmPin: %ld", &kib) != 1)
		;
	fclose(status);
	return kib << 10;
}

static void end_step(const char *action, const char *object, int error)
{
	printf("step %d %d %ld %ld %s %s %d %ld\n", getpid(), steps_done++, pinned_bytes(), took, action, object, error, in_calls);
	madvise(marker, 1, MADV_NORMAL);
}

static void open_device(struct device *device)
{
	struct ibv_device **list = made(ibv_get_device_list(NULL));

	while (*list && strcmp(ibv_get_device_name(*list), device->name))
		list++;
	device->context = made(ibv_open_device(made(*list)));
	device->pd = made(ibv_alloc_pd(device->context));
	device->cq = made(ibv_create_cq(device->context, 16, NULL, NULL, 0));
}

/* Ranges overlap, and seldom start or end with a page. */
static char *any_address(void) { return arena + random() % (ARENA_BYTES / 2); }
static size_t any_length(void) { return 1 + random() % (1 << (large ? 22 + random() % 6 : 4 + random() % 15)); }

/* libibverbs sends every command by ioctl where the kernel takes that. These three go by write. */
static uint32_t register_by_write(struct device *device)
{
	struct ib_uverbs_reg_mr_resp response;
	uint64_t start = (uintptr_t)any_address();
	struct { struct ib_uverbs_cmd_hdr header; struct ib_uverbs_reg_mr body; } command = {
		{ IB_USER_VERBS_CMD_REG_MR, sizeof(command) / 4, sizeof(response) / 4 },
		{ (uintptr_t)&response, start, any_length(), start, device->pd->handle, IBV_ACCESS_LOCAL_WRITE },
	};

	made(timed(write(device->context->cmd_fd, &command, sizeof(command))) > 0);
	return response.mr_handle;
}

static int deregister_by_write(struct slot *slot)
{
	struct { struct ib_uverbs_cmd_hdr header; struct ib_uverbs_dereg_mr body; } command = {
		{ IB_USER_VERBS_CMD_DEREG_MR, sizeof(command) / 4, 0 }, { slot->handle },
	};

	return write(slot->device->context->cmd_fd, &command, sizeof(command)) < 0 ? errno : 0;
}

static int reset_by_write(struct ibv_qp *qp)
{
	struct { struct ib_uverbs_cmd_hdr header; struct ib_uverbs_ex_cmd_hdr more; struct ib_uverbs_ex_modify_qp body; } command = {
		{ IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP, sizeof(command.body) / 8, 0 },
		.body.base = { .qp_handle = qp->handle, .attr_mask = IBV_QP_STATE, .qp_state = IBV_QPS_RESET },
	};

	return write(qp->context->cmd_fd, &command, sizeof(command)) < 0 ? errno : 0;
}

static void create(struct slot *slot)
{
	struct device *device = &devices[random() % DEVICES];
	enum type type = random() % TYPES;
	unsigned depth = (large ? 512 : 16) << random() % 5;
	struct ibv_qp_init_attr_ex qp = qp_attributes(device->pd, device->cq, depth);
	struct ibv_srq_init_attr srq = { .attr = { depth, 1 } };
	struct ibv_wq_init_attr wq = { .wq_type = IBV_WQT_RQ, .max_wr = depth, .max_sge = 1, .pd = device->pd, .cq = device->cq };
	char *address = any_address();
	size_t length = any_length();

	if ((type == SRQ && !device->has_srq) || (type == WQ && !device->has_wq))
		type = MR;
	if (type == WRITTEN_MR)
		device = &devices[0];
	*slot = (struct slot){ .device = device, .type = type };
	switch (type) {
	case WRITTEN_MR: slot->handle = register_by_write(device); break;
	case CQ: slot->object = made(timed(ibv_create_cq(device->context, depth, NULL, NULL, 0))); break;
	case QP: slot->object = made(timed(ibv_create_qp_ex(device->context, &qp))); break;
	case SRQ: slot->object = made(timed(ibv_create_srq(device->pd, &srq))); break;
	case WQ: slot->object = made(timed(ibv_create_wq(device->context, &wq))); break;
	default: slot->object = made(timed(ibv_reg_mr(device->pd, address, length, IBV_ACCESS_LOCAL_WRITE)));
	}
	end_step(type <= WRITTEN_MR ? "register" : "create", type_names[type], 0);
}

static void destroy(struct slot *slot)
{
	switch (slot->type) {
	case WRITTEN_MR: done(timed(deregister_by_write(slot))); break;
	case CQ: done(timed(ibv_destroy_cq(slot->object))); break;
	case QP: done(timed(ibv_destroy_qp(slot->object))); break;
	case SRQ: done(timed(ibv_destroy_srq(slot->object))); break;
	case WQ: done(timed(ibv_destroy_wq(slot->object))); break;
	default: done(timed(ibv_dereg_mr(slot->object)));
	}
	slot->device = NULL;
	end_step(slot->type <= WRITTEN_MR ? "deregister" : "destroy", type_names[slot->type], 0);
}

/* Reports whether the object is one that can be changed. */
static bool change(struct slot *slot)
{
	struct device *device = slot->device;
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	char *address = any_address();
	size_t length = any_length();

	if (slot->type == MR && device->reregisters)
		done(timed(ibv_rereg_mr(slot->object, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, address, length, 0)));
	else if (slot->type == CQ && device->resizes && !slot->moved)
		done(timed(ibv_resize_cq(slot->object, 2 * ((struct ibv_cq *)slot->object)->cqe + 64)));
	else if (slot->type == QP && !slot->moved)
		done(timed(ibv_modify_qp(slot->object, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)));
	else if (slot->type == QP && device == &devices[0])
		done(timed(reset_by_write(slot->object)));
	else if (slot->type == SRQ && device == &devices[0])
		done(timed(ibv_modify_srq(slot->object, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT)));
	else
		return false;
	slot->moved = !slot->moved;
	end_step(slot->type == MR ? "reregister" : "modify", type_names[slot->type], 0);
	return true;
}

/* The pages before the hole are pinned, and then let go. */
static void register_a_hole(void)
{
	struct ibv_pd *pd = devices[random() % DEVICES].pd;

	made(!timed(ibv_reg_mr(pd, arena + ARENA_BYTES - 1, 2, IBV_ACCESS_LOCAL_WRITE)));
	end_step("register", "mr", errno);
}

__attribute__((noipa)) static void register_untouched_memory(void)
{
	char *memory = cold_memory(LARGE_BYTES);
	struct ibv_mr *mr = made(timed(ibv_reg_mr(devices[0].pd, memory, LARGE_BYTES, IBV_ACCESS_LOCAL_WRITE)));

	end_step("register", "mr", 0);
	done(timed(ibv_dereg_mr(mr)));
	end_step("deregister", "mr", 0);
	munmap(memory, LARGE_BYTES);
}

/* The kernel destroys whatever is left on a device that is closed. */
static void close_with_objects(void)
{
	struct device device = { .name = "hns_0" };

	open_device(&device);
	made(ibv_reg_mr(device.pd, any_address(), any_length(), 0));
	end_step("-", "-", 0);
	done(ibv_close_device(device.context));
	end_step("-", "-", 0);
}

int main(int argc, char **argv)
{
	char holding[32];
	int steps;

	if (argc < 3)
		errx(2, "usage: controls SEED STEPS [attach]");
	srandom(atoi(argv[1]));
	steps = atoi(argv[2]);
	large = getenv("LARGE");
	arena = cold_memory(ARENA_BYTES + getpagesize());
	made(!mprotect(arena + ARENA_BYTES, getpagesize(), PROT_NONE));
	marker = cold_memory(1);
	for (unsigned i = 0; i < DEVICES; i++)
		open_device(&devices[i]);
	end_step("-", "-", 0);

	for (int i = 0; i < steps; i++) {
		struct slot *slot = &slots[random() % SLOTS];

		if (argc > 3 && i == steps / 2)
			pause_for_input("ready");
		if (i % 40 == 39)
			close_with_objects();
		else if (i % 20 == 10)
			register_untouched_memory();
		else if (random() % 16 == 0)
			register_a_hole();
		else if (!slot->device)
			create(slot);
		else if (random() % 2 || !change(slot))
			destroy(slot);
	}
	snprintf(holding, sizeof(holding), "holding %d", getpid());
	pause_for_input(holding);
	return 0;
}
