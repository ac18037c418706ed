// SPDX-License-Identifier: MIT
/*
 * callers LAPS
 *
 * Writes to each page of an announced ring by a path of three callers, which are the digits of the
 * page's number in base 3, the lowest outermost. Many paths end at the same stack pointer, and
 * path_2 is found by its frame pointer. Beyond them, small frames fill several pages of the stack.
 * After the first lap it prints "ready" and waits for a line.
 */
#define _GNU_SOURCE
#include "../../include/qtrace.h"
#include "witness.h"

#define FRAME __attribute__((noipa))
#define KEEP(array) __asm__ volatile("" : : "r"(array) : "memory")
#define PATHS 27
#define OUTER_FRAMES 40

typedef void caller(volatile char *entry, int digits, int left);
static caller path_0, path_1, path_2;

FRAME static void write_entry(volatile char *entry) { *entry = 1; }

static inline __attribute__((always_inline)) void go_on(volatile char *entry, int digits, int left)
{
	static caller *const callers[] = { path_0, path_1, path_2 };

	if (left)
		callers[digits % 3](entry, digits / 3, left - 1);
	else
		write_entry(entry);
}

FRAME static void path_0(volatile char *entry, int digits, int left)
{
	char array[3000];

	go_on(entry, digits, left);
	KEEP(array);
}

FRAME static void path_1(volatile char *entry, int digits, int left)
{
	char array[3000];

	go_on(entry, digits, left);
	KEEP(array);
}

FRAME static void path_2(volatile char *entry, int digits, int left)
{
	char array[64 + 1000 * left];

	go_on(entry, digits, left);
	KEEP(array);
}

FRAME static void descend(int frames, volatile char *entry, int digits)
{
	char array[240];

	if (frames > 1)
		descend(frames - 1, entry, digits);
	else
		go_on(entry, digits, 3);
	KEEP(array);
}

int main(int argc, char **argv)
{
	long page = getpagesize(), laps = argc > 1 ? atol(argv[1]) : 1;
	char *ring = cold_memory(PATHS * page);

	if (!qtrace_announce(ring, PATHS * page, QTRACE_SQ, QTRACE_OBJECT_QP, 17, "tx", 0))
		err(1, "qtrace_announce");
	for (long lap = 0; lap < laps; lap++) {
		for (int i = 0; i < PATHS; i++)
			descend(OUTER_FRAMES, ring + i * page, i);
		madvise(ring, PATHS * page, MADV_DONTNEED);
		if (!lap)
			pause_for_input("ready");
	}
	return 0;
}
