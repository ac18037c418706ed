// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * fullring STAGES
 *
 * Fills a tracer's ring of 4 MiB, which nobody may read meanwhile, in up to four stages. After each
 * it makes calls whose stacks a finding would need. It prints "done" at the end.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"
#include "witness.h"

/* Tests look for the names of these functions as call sites, so the compiler must keep their frames. */
#define CALL_SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static char *buffer;
static size_t page;

CALL_SITE static void flood(int calls, int advice)
{
	while (calls--)
		madvise(buffer, page, advice);
}

CALL_SITE static void protect(void) { madvise(buffer + page, page, MADV_DONTFORK); }
CALL_SITE static void purge(void) { madvise(buffer, page, MADV_DONTNEED); }
CALL_SITE static void unmap(void) { munmap(buffer + 2 * page, page); }
CALL_SITE static void fail(void) { madvise(buffer + 1, page, MADV_DONTFORK); }
CALL_SITE static void map_too_much(void) { mmap(NULL, 1UL << 62, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

CALL_SITE static void crash_child(void)
{
	if (!fork())
		*(volatile char *)buffer = 1;	/* it is DONTFORK */
	wait(NULL);
}

int main(int argc, char **argv)
{
	int stages = argc > 1 ? atoi(argv[1]) : 4;

	page = getpagesize();
	buffer = cold_memory(4 * page);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	qtrace_announce(buffer, 4 * page, QTRACE_SQ, QTRACE_OBJECT_NONE, 0, "ring", 0);

	/* A call takes 120 bytes, or 4 KiB more with its stack. This leaves the ring just over half full. */
	flood(3000, MADV_NORMAL);
	protect();
	fail();
	if (stages > 1) {	/* past 9/16 */
		flood(300, MADV_DONTFORK);
		purge();
		unmap();
	}
	if (stages > 2) {	/* past 11/16 */
		flood(4600, MADV_NORMAL);
		fail();
		map_too_much();
		crash_child();
	}
	if (stages > 3) {	/* past 13/16 */
		flood(4600, MADV_NORMAL);
		fail();
	}
	puts("done");
	return 0;
}
