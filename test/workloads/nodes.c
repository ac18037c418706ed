// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * For a machine with two NUMA nodes, and one CPU on each.
 *
 * nodes on CPU COMMAND...	runs a command on one CPU
 * nodes interleave COMMAND...	runs a command whose memory and page tables alternate between the nodes
 * nodes hints			writes to a ring of small pages and one of a huge page until NUMA balancing has made both fault
 * nodes clean			reads a shared ring, prints "ready", waits for a line, and writes to it
 *
 * The last two print "NAME FAULTS" by getrusage for each ring.
 */
#define _GNU_SOURCE
#include <linux/mempolicy.h>
#include <sched.h>

#include "../../include/qtrace.h"
#include "witness.h"

#define PAGES 40

static size_t page;

static void run_on(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(1, "sched_setaffinity");
}

static void set_policy(int mode)
{
	unsigned long nodes = mode == MPOL_DEFAULT ? 0 : 3;

	if (syscall(SYS_set_mempolicy, mode, &nodes, 8 * sizeof(nodes)))
		err(1, "set_mempolicy");
}

static long lap(volatile char *ring, size_t bytes)
{
	warm_up();
	open_window();
	for (size_t at = 0; at < bytes; at += page)
		ring[at] = 1;
	return close_window("-", "", "", 0);
}

static char *populated(const char *name, size_t bytes, size_t alignment, int advice)
{
	char *ring = (char *)(((uintptr_t)cold_memory(bytes + alignment) + alignment - 1) & -alignment);

	if (madvise(ring, bytes, advice) || madvise(ring, bytes, MADV_POPULATE_WRITE))
		err(1, "madvise");
	qtrace_announce(ring, bytes, QTRACE_SQ, QTRACE_OBJECT_NONE, 0, name, 0);
	return ring;
}

static void hints(void)
{
	const size_t huge_bytes = page / 8 * page;
	long small_faults = 0, huge_faults = 0;
	char *small, *huge;

	run_on(0);
	set_policy(MPOL_BIND);
	small = populated("small", PAGES * page, page, MADV_NOHUGEPAGE);
	huge = populated("huge", huge_bytes, huge_bytes, MADV_HUGEPAGE);
	/* The scanner leaves a single thread's pages alone while they are on its node. */
	run_on(1);
	while (!small_faults || !huge_faults) {
		set_policy(MPOL_DEFAULT);
		for (volatile int spin = 0; spin < 5000000; spin++)
			;
		/* Nor does it scan under this policy, so no page of the program's own faults inside a window. */
		set_policy(MPOL_BIND);
		small_faults += lap(small, PAGES * page);
		huge_faults += lap(huge, huge_bytes);
	}
	printf("small %ld\nhuge %ld\n", small_faults, huge_faults);
}

static void clean(void)
{
	volatile char *ring = mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (ring == MAP_FAILED)
		err(1, "mmap");
	set_policy(MPOL_BIND);
	for (size_t at = 0; at < PAGES * page; at += page)
		(void)ring[at];
	qtrace_announce((char *)ring, PAGES * page, QTRACE_SQ, QTRACE_OBJECT_NONE, 0, "clean", 0);
	pause_for_input("ready");
	printf("clean %ld\n", lap(ring, PAGES * page));
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	page = getpagesize();
	if (!strcmp(mode, "hints"))
		return hints(), 0;
	if (!strcmp(mode, "clean"))
		return clean(), 0;
	if (!strcmp(mode, "on") && argc > 3)
		run_on(atoi(argv[2])), argv += 3;
	else if (!strcmp(mode, "interleave") && argc > 2)
		set_policy(MPOL_INTERLEAVE), argv += 2;
	else
		errx(2, "usage: nodes on CPU COMMAND... | interleave COMMAND... | hints | clean");
	execvp(argv[0], argv);
	err(1, "%s", argv[0]);
}
