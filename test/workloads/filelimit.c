// SPDX-License-Identifier: MIT
/*
 * filelimit BYTES EARLY
 *
 * Announces EARLY of 4,000 doorbells, lowers its limit on file size to BYTES, and announces the
 * rest and a send queue. It prints "ready", waits for a line or the end of its input, writes to the
 * queue's 32 pages, and prints the faults that getrusage counted. filelimit-go does the same with
 * alloc.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "../../include/qtrace.h"

enum { DOORBELLS = 4000, PAGES = 32 };

static char doorbells[DOORBELLS][64];

static bool has_sigxfsz(bool pending)
{
	sigset_t set;

	assert((pending ? sigpending(&set) : sigprocmask(SIG_BLOCK, NULL, &set)) == 0);
	return sigismember(&set, SIGXFSZ);
}

static long write_pages(volatile char *ring, long pages)
{
	struct rusage before, after;

	getrusage(RUSAGE_THREAD, &before);
	for (long i = 0; i < pages; i++)
		ring[i * getpagesize()] = 1;
	getrusage(RUSAGE_THREAD, &after);
	return after.ru_minflt - before.ru_minflt;
}

int main(int argc, char **argv)
{
	size_t bytes = PAGES * getpagesize();
	char *ring = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigset_t own;

	assert(argc == 3 && ring != MAP_FAILED);
	madvise(ring, bytes, MADV_NOHUGEPAGE);
	signal(SIGXFSZ, SIG_DFL);
	for (int i = 0; i < DOORBELLS; i++) {
		if (i == atoi(argv[2]))
			assert(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ atol(argv[1]), atol(argv[1]) }) == 0);
		/* The program's own signal must outlive the segments that are made meanwhile. */
		if (i == DOORBELLS / 2) {
			assert(!has_sigxfsz(false) && !has_sigxfsz(true));
			sigemptyset(&own);
			sigaddset(&own, SIGXFSZ);
			sigprocmask(SIG_BLOCK, &own, NULL);
			raise(SIGXFSZ);
		}
		assert(qtrace_announce(doorbells[i], 64, QTRACE_DOORBELL, QTRACE_OBJECT_QP, i + 1, NULL, 0));
	}
	assert(has_sigxfsz(false) && has_sigxfsz(true));
	assert(qtrace_announce(ring, bytes, QTRACE_SQ, QTRACE_OBJECT_QP, 17, "tx", 0));
	write_pages(doorbells[0], 0); /* so that its own code is paged in */

	puts("ready");
	fflush(stdout);
	getchar();
	printf("faults %ld\n", write_pages(ring, PAGES));
	return 0;
}
