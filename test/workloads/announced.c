// SPDX-License-Identifier: MIT
/*
 * announced VARIANT
 *
 * Announces a populated CQ and a send queue of 64 pages, and does to the latter what the variant
 * says. Whoever then writes to each of its pages prints "faults N", as getrusage counted them.
 *
 * plain      the process that announced the ring writes it
 * populated  the same, and the ring is populated
 * daemon     it forks and exits, and the child writes the ring
 * clonevm    a process that shares its address space writes the ring
 * fixed      the ring is populated and announced, and fresh pages are mapped over it
 * devx       the ring is announced as DEVX memory
 * died       the process dies of SIGSEGV before it writes anything
 * stubborn   it ignores SIGTERM, prints "ready", and writes the ring after a line of input or its end
 * grown      a DONTFORK registration grows in place by mremap, and a child reads the new part;
 *            prints "child_signal N"
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"

#define PAGES 64

#define must(condition) do { if (!(condition)) err(1, "%s", #condition); } while (0)

static long page_size, ring_bytes;
static char *ring;

static long thread_faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

static char *map(void *address, long bytes, int flags)
{
	char *memory = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	must(memory != MAP_FAILED);
	return memory;
}

static void announce_ring(int kind, int flags)
{
	ring = map(NULL, ring_bytes, flags);
	must(qtrace_announce(ring, ring_bytes, kind, QTRACE_OBJECT_QP, 17, "tx", 0));
}

__attribute__((noipa)) static long write_pages(volatile char *memory, long pages)
{
	long before = thread_faults();

	for (long i = 0; i < pages; i++)
		memory[i * page_size] = 1;
	return thread_faults() - before;
}

static int write_ring(void *unused)
{
	(void)unused;
	write_pages(ring, 0);	/* so that its own code and stack are paged in */
	dprintf(STDOUT_FILENO, "faults %ld\n", write_pages(ring, PAGES));
	return 0;
}

static void plain(void)
{
	announce_ring(QTRACE_SQ, 0);
	write_ring(NULL);
}

static void populated(void)
{
	announce_ring(QTRACE_SQ, MAP_POPULATE);
	write_ring(NULL);
}

static void as_daemon(void)
{
	announce_ring(QTRACE_SQ, 0);
	must(!daemon(1, 1));
	write_ring(NULL);
}

static void clonevm(void)
{
	char *stack = map(NULL, ring_bytes, MAP_POPULATE);

	announce_ring(QTRACE_SQ, 0);
	must(clone(write_ring, stack + ring_bytes, CLONE_VM | SIGCHLD, NULL) > 0 && wait(NULL) > 0);
}

static void fixed(void)
{
	announce_ring(QTRACE_SQ, MAP_POPULATE);
	map(ring, ring_bytes, MAP_FIXED);
	write_ring(NULL);
}

static void devx(void)
{
	announce_ring(QTRACE_DEVX, 0);
	write_ring(NULL);
}

static void died(void)
{
	announce_ring(QTRACE_SQ, 0);
	raise(SIGSEGV);
}

static void stubborn(void)
{
	announce_ring(QTRACE_SQ, 0);
	signal(SIGTERM, SIG_IGN);
	dprintf(STDOUT_FILENO, "ready\n");
	getchar();
	write_ring(NULL);
}

static void grown(void)
{
	const long half = ring_bytes / 2;
	int status;

	ring = map(NULL, ring_bytes, 0);
	must(!munmap(ring + half, half) && !madvise(ring, half, MADV_DONTFORK));
	must(qtrace_announce(ring, half, QTRACE_MR, QTRACE_OBJECT_MR, 1, NULL, 0));
	must(mremap(ring, half, ring_bytes, 0) == ring);
	if (!fork())
		_exit(((volatile char *)ring)[ring_bytes - page_size]);
	must(wait(&status) > 0);
	printf("child_signal %d\n", WIFSIGNALED(status) ? WTERMSIG(status) : 0);
}

static const struct { const char *name; void (*run)(void); } variants[] = {
	{ "plain", plain }, { "populated", populated }, { "daemon", as_daemon }, { "clonevm", clonevm },
	{ "fixed", fixed }, { "devx", devx }, { "died", died }, { "stubborn", stubborn }, { "grown", grown },
};

int main(int argc, char **argv)
{
	page_size = sysconf(_SC_PAGESIZE);
	ring_bytes = PAGES * page_size;
	must(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) && !setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
	for (size_t i = 0; argc == 2 && i < sizeof(variants) / sizeof(*variants); i++)
		if (!strcmp(argv[1], variants[i].name)) {
			must(qtrace_announce(map(NULL, page_size, MAP_POPULATE), page_size, QTRACE_CQ, QTRACE_OBJECT_CQ, 1, NULL, 0));
			variants[i].run();
			return 0;
		}
	errx(2, "usage: announced VARIANT");
}
