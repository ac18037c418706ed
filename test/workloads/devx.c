// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * devx [wait]
 *
 * Builds queues on mlx5_0 as UCX and DPDK do: it registers umems, sends firmware commands, and
 * writes the entries itself. With "wait" it prints "ready" and waits for a line before it fills
 * the last two QPs.
 *
 * build: -lmlx5
 */
#define _GNU_SOURCE
#include <infiniband/mlx5dv.h>
#include <stdbool.h>

#include "queues.h"

#define DEVICE "mlx5_0"
#define LOG_ENTRIES 10
#define RING_BYTES (64 << LOG_ENTRIES)
#define RECORD_STRIDE 64
#define MAX_OBJECTS 16

/* Tests look for the names of these functions as call sites, so the compiler must keep them. */
#define CALL_SITE __attribute__((noipa))

enum {
	CREATE_CQ = 0x400, CREATE_QP = 0x500, RST2INIT_QP = 0x502, INIT2RTR_QP = 0x503, RTR2RTS_QP = 0x504, CREATE_XRQ = 0x717,
	ALLOC_PD = 0x800, CREATE_SQ = 0x904, CREATE_RQ = 0x908, CREATE_RMP = 0x90c,
};
enum rq_type { OWN_RQ, SHARED_RQ, NO_RQ = 3 };

struct command { uint8_t bytes[512]; };
struct memory { char *start; uint32_t id; };
struct queue { struct mlx5dv_devx_obj *object; uint32_t number; };

static struct ibv_context *context;
static struct memory records;
static struct mlx5dv_devx_umem *umems[MAX_OBJECTS];
static struct mlx5dv_devx_obj *objects[MAX_OBJECTS];
static int umem_count, object_count;

/* Fields are big-endian, and placed in bits as in the adapter's manual. */
static void set(struct command *command, int at, int width, uint64_t value)
{
	for (int bit = at + width - 1; bit >= at; bit--, value >>= 1)
		command->bytes[bit / 8] |= (value & 1) << (7 - bit % 8);
}

/* Rings that only the CPU writes are pinned without write access, and so stay cold. */
static struct memory new_umem(size_t bytes, int access)
{
	char *start = cold_memory(bytes);
	struct mlx5dv_devx_umem *umem = umems[umem_count++] = made(mlx5dv_devx_umem_reg(context, start, bytes, access));

	return (struct memory){ start, umem->umem_id };
}

static struct queue create(int opcode, struct command *command)
{
	uint32_t reply[4] = {};
	struct mlx5dv_devx_obj *object;

	set(command, 0, 16, opcode);
	object = objects[object_count++] = made(mlx5dv_devx_obj_create(context, command, sizeof(*command), reply, sizeof(reply)));
	return (struct queue){ object, be32toh(reply[2]) & 0xffffff };
}

static void move(struct queue qp, int opcode)
{
	struct command command = {};
	uint32_t reply[4];

	set(&command, 0, 16, opcode);
	set(&command, 0x48, 24, qp.number);
	done(mlx5dv_devx_obj_modify(qp.object, &command, sizeof(command), reply, sizeof(reply)));
}

static void set_record(struct command *command, int id_at, int offset_at)
{
	set(command, id_at, 32, records.id);
	set(command, offset_at, 64, RECORD_STRIDE * object_count);
}

CALL_SITE static void clear_ring(char *ring, size_t bytes)
{
	memset(ring, 0xff, bytes);
}

CALL_SITE static void write_entries(volatile char *ring, size_t bytes, const char *object, struct queue queue)
{
	open_window();
	for (size_t at = 0; at < bytes; at += 64)
		ring[at] = 1;
	close_window("-", DEVICE, object, queue.number);
}

static void new_cq(bool large_entries)
{
	struct memory ring = new_umem(RING_BYTES << large_entries, IBV_ACCESS_LOCAL_WRITE);
	struct command command = {};

	set(&command, 0x88, 3, large_entries);
	set(&command, 0xe3, 5, LOG_ENTRIES);
	set_record(&command, 0xa0, 0x240);
	set(&command, 0x2c0, 32, ring.id);
	create(CREATE_CQ, &command);
}

/* With its own RQ, of entries of 32 bytes, the SQ comes after that. */
static struct queue new_qp(struct memory ring, uint64_t offset, enum rq_type rq_type, bool sends)
{
	struct command command = {};
	struct queue qp;

	if (rq_type == OWN_RQ) {
		set(&command, 0x109, 4, LOG_ENTRIES);
		set(&command, 0x10d, 3, 1);
	}
	set(&command, 0x110, 1, !sends);
	set(&command, 0x111, 4, sends ? LOG_ENTRIES : 0);
	set(&command, 0x625, 3, rq_type);
	set_record(&command, 0x7e0, 0x5c0);
	set(&command, 0x800, 64, offset);
	set(&command, 0x840, 32, ring.id);
	qp = create(CREATE_QP, &command);
	move(qp, RST2INIT_QP);
	return qp;
}

static void connect_qp(struct queue qp)
{
	move(qp, INIT2RTR_QP);
	move(qp, RTR2RTS_QP);
}

/* These four commands have the same context for their ring, at the bit wq. */
static void fill_new_wq(int opcode, int wq, const char *object)
{
	struct memory ring = new_umem(2 * RING_BYTES, 0);
	struct command command = {};

	set(&command, wq + 0x10c, 4, 6);
	set(&command, wq + 0x11b, 5, LOG_ENTRIES);
	set_record(&command, wq + 0x140, wq + 0x80);
	set(&command, wq + 0x160, 32, ring.id);
	set(&command, wq + 0x180, 64, RING_BYTES);
	write_entries(ring.start + RING_BYTES, RING_BYTES, object, create(opcode, &command));
}

int main(int argc, char **argv)
{
	struct ibv_device **list = made(ibv_get_device_list(NULL));
	struct memory ring;
	struct queue qp, both;

	witness_start();
	while (*list && strcmp(ibv_get_device_name(*list), DEVICE))
		list++;
	context = made(mlx5dv_open_device(made(*list), &(struct mlx5dv_context_attr){ .flags = MLX5DV_CONTEXT_FLAGS_DEVX }));
	records = new_umem(RECORD_STRIDE * MAX_OBJECTS, IBV_ACCESS_LOCAL_WRITE);
	create(ALLOC_PD, &(struct command){});
	new_cq(false);
	new_cq(true);
	fill_new_wq(CREATE_RMP, 0x280, "srq");
	fill_new_wq(CREATE_XRQ, 0x480, "srq");
	fill_new_wq(CREATE_SQ, 0x280, "wq");
	fill_new_wq(CREATE_RQ, 0x280, "wq");

	/* UCX clears an RC QP's ring between INIT and RTR. That is set-up, and the entries then take no fault. */
	ring = new_umem(RING_BYTES, 0);
	qp = new_qp(ring, 0, SHARED_RQ, true);
	clear_ring(ring.start, RING_BYTES);
	connect_qp(qp);
	write_entries(ring.start, RING_BYTES, "qp", qp);

	/* These share a umem that nothing clears. The last has no ring at all, as for tag matching. */
	ring = new_umem(3 * RING_BYTES, 0);
	connect_qp(qp = new_qp(ring, 0, NO_RQ, true));
	both = new_qp(ring, RING_BYTES, OWN_RQ, true);
	connect_qp(new_qp(ring, 0, SHARED_RQ, false));
	if (argc > 1 && !strcmp(argv[1], "wait"))
		pause_for_input("ready");
	write_entries(ring.start, RING_BYTES, "qp", qp);
	/* Receives may be posted before a QP is connected. */
	write_entries(ring.start + RING_BYTES, RING_BYTES / 2, "qp", both);
	connect_qp(both);
	write_entries(ring.start + RING_BYTES + RING_BYTES / 2, RING_BYTES, "qp", both);

	end_round();
	while (object_count)
		done(mlx5dv_devx_obj_destroy(objects[--object_count]));
	while (umem_count)
		done(mlx5dv_devx_umem_dereg(umems[--umem_count]));
	return 0;
}
