// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * causes [swap]
 *
 * Announces a ring for each cause of a fault and each way to populate, named after it, and writes
 * to every page once. It prints "NAME FAULTS POPULATED" by getrusage for each, and then gives
 * advice of many kinds, good and bad. With "swap" it needs a swap device.
 */
#define _GNU_SOURCE
#include <sys/uio.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"
#include "witness.h"

#define PAGES 40

static size_t page, bytes;
static long populated;

#define populating(call) ({ open_window(); __auto_type result_ = (call); populated = close_window("-", "", "", 0); result_; })

static char *map(int flags, int fd)
{
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static char *anonymous(int flags) { return map(MAP_PRIVATE | MAP_ANONYMOUS | flags, -1); }

static void lap(const char *name, volatile char *ring)
{
	const struct timespec moment = { .tv_nsec = 100000 };

	qtrace_announce((char *)ring, bytes, QTRACE_SQ, QTRACE_OBJECT_NONE, 0, name, 0);
	warm_up();
	open_window();
	syscall(SYS_nanosleep, &moment, NULL);	/* to lose the CPU must add no fault */
	for (size_t at = 0; at < bytes; at += page)
		ring[at] = 1;
	printf("%s %ld %ld\n", name, close_window("-", "", "", 0), populated);
	populated = 0;
}

static void after_fork(void)
{
	char *shared = populating(anonymous(MAP_POPULATE)), *left = anonymous(MAP_POPULATE), byte;
	long each = populated;
	int hold[2];

	if (pipe(hold))
		err(1, "pipe");
	if (!fork())
		_exit(close(hold[1]) || read(hold[0], &byte, 1));
	lap("copy-on-write", shared);
	close(hold[1]);
	wait(NULL);
	populated = each;
	lap("write-protect", left);
}

static void advise(void)
{
	char *memory = anonymous(MAP_POPULATE);
	struct iovec range = { memory, bytes };
	int self = syscall(SYS_pidfd_open, getpid(), 0);

	for (int advice = -1; advice <= MADV_POPULATE_WRITE; advice++) {
		madvise(memory, bytes, advice);
		madvise(memory + 1, page, advice);
	}
	syscall(SYS_process_madvise, self, &range, 1, MADV_COLD, 0);
	munmap(memory, bytes);
	syscall(SYS_process_madvise, self, &range, 1, MADV_PAGEOUT, 0);
	madvise(memory, bytes, MADV_DOFORK);
}

int main(int argc, char **argv)
{
	FILE *file = fopen("ring", "w+");
	char *ring;

	page = getpagesize();
	bytes = PAGES * page;
	witness_start();
	if (!file || ftruncate(fileno(file), bytes))
		err(1, "ring");
	after_fork();
	lap("first-touch", anonymous(0));
	lap("file", map(MAP_PRIVATE, fileno(file)));
	lap("MAP_POPULATE", populating(anonymous(MAP_POPULATE)));
	ring = anonymous(0);
	/* Advice on no bytes fails only if the kernel does not know it, as before Linux 5.14. */
	if (!populating(madvise(ring, bytes, MADV_POPULATE_WRITE)) || !madvise(ring, 0, MADV_POPULATE_WRITE))
		lap("MADV_POPULATE_WRITE", ring);
	ring = anonymous(0);
	populating(mlock(ring, bytes));
	lap("mlock", ring);
	if (argc > 1 && !strcmp(argv[1], "swap")) {
		ring = populating(anonymous(MAP_POPULATE));
		madvise(ring, bytes, MADV_PAGEOUT);
		lap("swap", ring);
	}
	advise();
	return 0;
}
