// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * ondemand DEVICE CASE: has the device write to on-demand memory, a page at a time, and prints
 * "ondemand CASE PID APPEARED". The last is how many pages mincore saw appear during those writes.
 * On rxe0 they are sends to itself. The stand-in's mlx5_0 faults on a page whenever it is asked to.
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <sys/wait.h>

#include "wire.h"

#define PAGES 64
#define STANDIN_DEVICE_WRITE (1U << 31)

static const char *wanted;
static bool on_standin;
static size_t page, size;
static char *memory;
static struct ibv_mr *mr;
static int appeared;

static bool is(const char *name)
{
	return !strcmp(wanted, name);
}

static int resident(void)
{
	unsigned char pages[PAGES];
	int count = 0;

	sure(!mincore(memory, size, pages));
	for (int i = 0; i < PAGES; i++)
		count += pages[i] & 1;
	return count;
}

static int advise(char *start, uint32_t bytes, uint32_t flags)
{
	struct ibv_sge range = { (uintptr_t)start, bytes, mr->lkey };

	return ibv_advise_mr(wire.adapter.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flags, &range, 1);
}

static void prefetch(void)
{
	done(advise(memory, size, IBV_ADVISE_MR_FLAG_FLUSH));
}

static void lap(void)
{
	int before = resident();

	for (int i = 0; i < PAGES; i++) {
		struct ibv_mr one = { .addr = memory + i * page, .lkey = mr->lkey };

		if (on_standin)
			done(advise(one.addr, STANDIN_DEVICE_WRITE | 64, 0));
		else
			transfer(wire.far_end, &one, 64);
	}
	appeared += resident() - before;
}

CALL_SITE static void register_pool(bool implicit)
{
	mr = made(ibv_reg_mr(wire.adapter.pd, implicit ? NULL : memory, implicit ? SIZE_MAX : size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND));
}

CALL_SITE static void trim_pool(void)
{
	sure(!madvise(memory, size, MADV_DONTNEED));
}

CALL_SITE static void start_helper(void)
{
	pid_t child = fork();

	if (!child)
		_exit(0);
	sure(waitpid(child, NULL, 0) == child);
}

CALL_SITE static void replace_pool(void)
{
	sure(!munmap(memory, size));
	sure(mmap(memory, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == memory);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: ondemand DEVICE CASE");
	wanted = argv[2];
	page = getpagesize();
	size = PAGES * page;
	on_standin = strcmp(argv[1], "rxe0");
	if (on_standin)
		wire.adapter = open_adapter(argv[1]);
	else
		open_wire(page);
	/* It lies within one part of an implicit registration. */
	memory = mmap((void *)(1UL << 36), size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	sure(memory != MAP_FAILED);
	if (is("filled"))
		memset(memory, 1, size);
	register_pool(is("implicit") || is("late"));
	if (is("late")) {
		prefetch();
		puts("ready");
		fflush(stdout);
		getchar();
		trim_pool();
	}

	if (is("warm"))
		memset(memory, 1, size);
	if (is("unused"))
		trim_pool();
	if (is("prefetch") || is("prefetch-again") || is("dontfork"))
		prefetch();
	if (is("async")) {
		done(advise(memory, size, 0));
		while (resident() < PAGES)
			sched_yield();
		/* The worker has the pages, and may not have given them to the device yet. */
		prefetch();
	}
	if (is("dontfork")) {
		sure(!madvise(memory, size, MADV_DONTFORK));
		start_helper();
	}
	if (is("prefetch-again")) {
		trim_pool();
		prefetch();
	}
	if (is("refused")) {
		sure(!munmap(memory, size));
		sure(advise(memory, STANDIN_DEVICE_WRITE | 64, 0) == EFAULT);
	} else if (!on_standin || !(is("prefetch") || is("async") || is("filled"))) {
		lap();
	}

	if (is("dontneed") || is("implicit"))
		trim_pool();
	if (is("fork"))
		start_helper();
	if (is("munmap"))
		replace_pool();
	if (is("dontneed") || is("implicit") || is("fork") || is("munmap"))
		lap();
	printf("ondemand %s %d %d\n", wanted, getpid(), appeared);
	/* Neither a deregistration nor an exit is an invalidation. */
	return is("cold") ? 0 : ibv_dereg_mr(mr);
}
