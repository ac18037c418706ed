// SPDX-License-Identifier: MIT
/*
 * purge THREADS CALLS
 *
 * Prints "waiting", and waits for a line. Each thread then gives up memory away from the announced ring so
 * many times, with every third call MADV_FREE of a page and a byte, and the others MADV_DONTNEED of a page.
 * After each 10,000 it drops a page of the ring. It prints "ready" and waits again.
 */
#define _GNU_SOURCE
#include <pthread.h>

#include "../../include/qtrace.h"
#include "witness.h"

static char *ring, *arena;
static long calls, page;

static void *purge(void *unused)
{
	for (long i = 1; i <= calls; i++)
		if ((i % 3 ? madvise(arena, page, MADV_DONTNEED) : madvise(arena, page + 1, MADV_FREE)) ||
		    (i % 10000 == 0 && madvise(ring, page, MADV_DONTNEED)))
			err(1, "madvise");
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[8];
	int count;

	if (argc != 3 || (count = atoi(argv[1])) > 8)
		errx(2, "usage: purge THREADS CALLS");
	calls = atol(argv[2]);
	page = getpagesize();
	ring = cold_memory(page);
	arena = cold_memory(64 << 20) + (32 << 20);
	if (!qtrace_announce(ring, page, QTRACE_SQ, QTRACE_OBJECT_QP, 17, "tx", 0))
		err(1, "qtrace_announce");
	pause_for_input("waiting");
	for (int i = 1; i < count; i++)
		if ((errno = pthread_create(&threads[i], NULL, purge, NULL)))
			err(1, "pthread_create");
	purge(NULL);
	/* A thread that ends gives up its stack with one more call. */
	for (int i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
	pause_for_input("ready");
	return 0;
}
