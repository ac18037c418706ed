// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * refused CASE [PATH]: makes a call on rxe0 that the kernel refuses, and prints "refused PID ERRNO
 * ADDRESS" with the page that it spoiled, or 0. It then takes the fix that qtrace gives, where a
 * program can, and fails unless that works. By then nothing is left of the cause.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdbool.h>

#include "wire.h"

#define PAGES 2048
#define SPOILED 1500

static const char *wanted;
static size_t page, size;

static bool is(const char *name)
{
	return !strcmp(wanted, name);
}

static void tell(bool succeeded, void *spoiled)
{
	printf("refused %d %d %#lx\n", getpid(), succeeded ? 0 : errno, (long)spoiled);
	fflush(stdout);
}

CALL_SITE static void register_payload(char *memory, size_t bytes, char *spoiled)
{
	tell(try_register(memory, bytes), spoiled);
}

CALL_SITE static void make_queue(void)
{
	struct ibv_context *context = wire.adapter.context;
	struct ibv_qp_init_attr_ex qp = qp_attributes(wire.adapter.pd, made(ibv_create_cq(context, 1, NULL, NULL, 0)), 1);
	struct ibv_device_attr device;

	done(ibv_query_device(context, &device));
	if (is("entries")) {
		tell(ibv_create_cq(context, device.max_cqe + 1, NULL, NULL, 0), NULL);
		made(ibv_create_cq(context, device.max_cqe, NULL, NULL, 0));
	} else {
		qp.cap.max_recv_sge = device.max_sge + 1;
		tell(ibv_create_qp_ex(context, &qp), NULL);
		qp.cap.max_recv_sge = device.max_sge;
		made(ibv_create_qp_ex(context, &qp));
	}
}

static char *map(size_t bytes, int protection, int flags, int file)
{
	char *memory = mmap(NULL, bytes, protection, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);

	sure(memory != MAP_FAILED);
	return memory;
}

static void use_file(const char *folder)
{
	int file = open(folder, O_RDWR | O_TMPFILE, 0600);
	char *memory;

	sure(file >= 0 && !ftruncate(file, is("past-end") ? SPOILED * page : size));
	memory = map(size, READ_WRITE, MAP_SHARED, file);
	if (is("disk-present"))
		memset(memory, 1, size);
	/* The tmpfs of "full" has room for SPOILED pages. */
	register_payload(memory, size, is("past-end") || is("full") ? memory + SPOILED * page : memory);
	if (is("past-end")) {
		sure(!ftruncate(file, size));
		made(try_register(memory, size));
	} else if (!is("full")) {
		made(try_register(map(size, READ_WRITE, MAP_PRIVATE, file), size));
	}
}

static void use_gpu(const char *node)
{
	int file = open(node, O_RDWR);
	char *memory = map(page, READ_WRITE, MAP_SHARED, file);

	sure(file >= 0);
	/* CUDA keeps the addresses of GPU memory free in this way. */
	if (is("gpu-pointer"))
		memory = map(page, PROT_NONE, MAP_PRIVATE, -1);
	register_payload(memory, page, memory);
}

static void use_memory(void)
{
	char *memory = map(size, READ_WRITE, MAP_PRIVATE, -1), *spoiled = memory + SPOILED * page;

	/* The search must get past many mappings, in a tree of several levels. */
	for (int i = 0; i < 400; i += 2)
		sure(!madvise(memory + i * page, page, MADV_DONTDUMP));
	if (is("hole"))
		sure(!munmap(spoiled, page));
	else if (is("guard"))
		sure(!madvise(spoiled, page, MADV_GUARD_INSTALL));
	else if (!is("sound"))
		sure(!mprotect(spoiled, page, is("read-only") ? PROT_READ : PROT_NONE));
	register_payload(memory + 100, size - 200, spoiled);
	if (is("read-only"))
		made(ibv_reg_mr(wire.adapter.pd, memory, size, IBV_ACCESS_REMOTE_READ));
	if (is("no-access"))
		sure(!mprotect(spoiled, page, READ_WRITE));
	made(try_register(memory, is("no-access") ? size : SPOILED * page));
}

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(2, "usage: refused CASE [PATH]");
	wanted = argv[1];
	page = getpagesize();
	size = PAGES * page;
	wire.adapter = open_adapter("rxe0");
	if (is("entries") || is("sges")) {
		make_queue();
	} else if (is("objects")) {
		for (int i = 0; i < 64 && try_register(cold_memory(page), page); i++)
			continue;
		return tell(false, NULL), 0;
	} else if (is("killed")) {
		errno = 0;
		tell(false, NULL);
		register_payload(map(16 * size, READ_WRITE, MAP_PRIVATE, -1), 16 * size, NULL);
	} else if (is("huge")) {
		char *memory = map(size, READ_WRITE, MAP_PRIVATE | MAP_HUGETLB | MAP_NORESERVE, -1);

		register_payload(memory, size, memory);
	} else if (is("gpu") || is("gpu-pointer")) {
		use_gpu(argv[2]);
	} else if (argc > 2) {
		use_file(argv[2]);
	} else {
		use_memory();
	}
	return 0;
}
