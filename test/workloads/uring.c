// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * uring COUNT
 *
 * Sends io_uring some requests that do nothing, and COUNT for MADV_DONTNEED. It fails unless each
 * of those dropped its page, and exits 77 where io_uring is not allowed.
 */
#define _GNU_SOURCE
#include <err.h>
#include <linux/io_uring.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct io_uring_params params;
static struct io_uring_sqe *slot;
static char *submissions;
static int ring;

static void *map(size_t bytes, int flags, int fd, off_t offset)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, offset);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

/* Completions are never taken, so waiting for all so far is waiting for this one. */
static void submit(struct io_uring_sqe request)
{
	unsigned *tail = (unsigned *)(submissions + params.sq_off.tail);

	*slot = request;
	if (syscall(SYS_io_uring_enter, ring, 1, ++*tail, IORING_ENTER_GETEVENTS, NULL, 0) != 1)
		err(1, "io_uring_enter");
}

int main(int argc, char **argv)
{
	char *page = map(1, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if ((ring = syscall(SYS_io_uring_setup, 64, &params)) < 0)
		err(77, "io_uring_setup");
	submissions = map(params.sq_off.array, MAP_SHARED, ring, IORING_OFF_SQ_RING);
	slot = map(sizeof(*slot), MAP_SHARED, ring, IORING_OFF_SQES);
	for (int i = 0; i < 3; i++)
		submit((struct io_uring_sqe){ .opcode = IORING_OP_NOP });
	for (int left = argc > 1 ? atoi(argv[1]) : 0; left > 0; left--) {
		*page = 1;
		submit((struct io_uring_sqe){ .opcode = IORING_OP_MADVISE, .addr = (size_t)page, .len = 1, .fadvise_advice = MADV_DONTNEED });
		if (*page)
			errx(1, "the page was not dropped");
	}
	return 0;
}
