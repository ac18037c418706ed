// SPDX-License-Identifier: MIT
/*
 * deep FAULTS
 *
 * Takes so many faults on an announced ring from each of these stacks:
 *
 * left, right  in turn, with the same frames and stack pointer below them, and 30 KiB away
 * recurse      500 frames deep, on a thread, below a counter that changes with each fault
 * untouched    below an array of 24 KiB that is never written
 * too_deep     more than 64 KiB deep
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "../../include/qtrace.h"

#define FRAME __attribute__((noipa))

/* Keeps an array on the stack, and the call before it from being a jump. */
#define KEEP(array) __asm__ volatile("" : : "r"(array) : "memory")

static volatile char *next;
static long faults, page;

FRAME static void write_entry(void)
{
	*next = 1;
	next += page;
}

FRAME static void wide(void)
{
	char array[30 << 10];

	write_entry();
	KEEP(array);
}

FRAME static void left(void) { wide(); KEEP(0); }
FRAME static void right(void) { wide(); KEEP(0); }

FRAME static void recurse(int depth)
{
	char array[16];

	if (depth > 1)
		recurse(depth - 1);
	else
		write_entry();
	KEEP(array);
}

FRAME static void *worker(void *unused)
{
	for (volatile long i = 0; i < faults; i++)
		recurse(500);
	return unused;
}

FRAME static void untouched(void)
{
	char array[24 << 10];

	write_entry();
	KEEP(array);
}

FRAME static void *fresh_thread(void *unused)
{
	for (long i = 0; i < faults; i++)
		untouched();
	return unused;
}

FRAME static void too_deep(void)
{
	char array[64 << 10];

	write_entry();
	KEEP(array);
}

int main(int argc, char **argv)
{
	pthread_t threads[2];
	pthread_attr_t larger;

	faults = argc > 1 ? atol(argv[1]) : 1;
	page = sysconf(_SC_PAGESIZE);
	next = mmap(NULL, 5 * faults * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (next == MAP_FAILED || !qtrace_announce((void *)next, 5 * faults * page, QTRACE_SQ, QTRACE_OBJECT_QP, 17, "tx", 0))
		err(1, "ring");
	madvise((void *)next, 5 * faults * page, MADV_NOHUGEPAGE);
	for (long i = 0; i < faults; i++) {
		left();
		right();
	}
	/* With another size, the second thread does not get the stack of the first. */
	if (pthread_attr_init(&larger) || pthread_attr_setstacksize(&larger, 64 << 20) ||
	    pthread_create(&threads[0], NULL, worker, NULL) || pthread_join(threads[0], NULL) ||
	    pthread_create(&threads[1], &larger, fresh_thread, NULL) || pthread_join(threads[1], NULL))
		errx(1, "threads");
	for (long i = 0; i < faults; i++)
		too_deep();
	return 0;
}
