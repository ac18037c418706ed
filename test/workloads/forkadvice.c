// SPDX-License-Identifier: MIT
/*
 * forkadvice random SEED STEPS
 * forkadvice short|heap-tail|realloc|whole|kept|opened|heap-found
 *
 * "random" makes random mapping and advice calls in an arena, and now and then goes on in a child.
 * After each few it announces every page for a moment, under the name "SEED.STEP.PAGE", and prints
 * "state SEED.STEP PAGES". There 'D' is a page that smaps shows as DONTFORK, and '.' any other.
 *
 * The other variants undo a DONTFORK on memory that is no buffer, and print "dontfork BYTES" from smaps:
 *
 * short       with too short a length
 * heap-tail   in the heap, from too high an address
 * realloc     with the old length, after mremap has moved and grown the mapping
 * whole       rightly
 * kept        not at all
 * opened      only for a piece in the middle
 * heap-found  not at all, in the heap; it announces a buffer, prints "ready" and waits for its input to end
 */
#define _GNU_SOURCE
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"

#define PAGES 48
#define LONGEST 12
#define STEPS_PER_STATE 5
#define READ_WRITE (PROT_READ | PROT_WRITE)

#define must(condition) do { if (!(condition)) err(1, "%s", #condition); } while (0)

static size_t page;
static char *arena;
static bool is_child;

/* Returns the DONTFORK bytes among some pages, and puts a letter for each page into state. */
static size_t read_smaps(const char *first, size_t pages, char *state)
{
	FILE *smaps = fopen("/proc/self/smaps", "r");
	unsigned long start = 0, end = 0, from, to;
	size_t bytes = 0;
	char line[512];

	must(smaps);
	memset(state, '.', pages);
	state[pages] = 0;
	while (fgets(line, sizeof(line), smaps)) {
		if (sscanf(line, "%lx-%lx ", &from, &to) == 2)
			start = from, end = to;
		if (strncmp(line, "VmFlags:", 8) || !strstr(line, " dc"))
			continue;
		for (size_t i = 0; i < pages; i++)
			if ((uintptr_t)first + i * page >= start && (uintptr_t)first + i * page < end)
				state[i] = 'D', bytes += page;
	}
	fclose(smaps);
	return bytes;
}

static void show_state(int seed, int step)
{
	char state[PAGES + 1], name[40];

	for (int i = 0; i < PAGES; i++) {
		struct qtrace_slot *slot;

		snprintf(name, sizeof(name), "%d.%d.%d", seed, step, i);
		must(slot = qtrace_announce(arena + i * page, page, QTRACE_MR, QTRACE_OBJECT_MR, 1, name, 0));
		qtrace_withdraw(slot);
	}
	read_smaps(arena, PAGES, state);
	dprintf(STDOUT_FILENO, "state %d.%d %s\n", seed, step, state);
}

struct extent { char *at; size_t bytes; };

static struct extent pick_extent(size_t pages)
{
	return (struct extent){ arena + random() % (PAGES - pages + 1) * page, pages * page };
}

static struct extent any_extent(void) { return pick_extent(1 + random() % LONGEST); }

/* A move that the kernel refuses may have emptied its destination, which no tracer of calls can tell. */
static void move(struct extent from, struct extent to, int flags)
{
	bool overlap = to.at < from.at + (from.bytes ?: page) && from.at < to.at + to.bytes;

	/* qtrace does not split a move at the gaps that a fork has left. */
	if (is_child && from.bytes == to.bytes && msync(from.at, from.bytes, MS_ASYNC))
		return;
	if (!overlap && mremap(from.at, from.bytes, to.bytes, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to.at) == MAP_FAILED) {
		munmap(to.at, to.bytes);
		munmap(from.at, from.bytes);
	}
}

static void attach_segment(struct extent x, char **last)
{
	int segment = shmget(IPC_PRIVATE, x.bytes - random() % 2, 0600);

	must(segment >= 0 && shmat(segment, x.at, SHM_REMAP) == x.at && !shmctl(segment, IPC_RMID, NULL));
	*last = x.at;
}

static void continue_in_child(void)
{
	int status;

	if (!fork()) {
		is_child = true;
		return;
	}
	must(wait(&status) > 0);
	_exit(status != 0);
}

/* Many of these calls fail, some after they have done part of their work. */
static void take_step(void)
{
	static char *segment;
	struct extent x = any_extent(), small = pick_extent(1 + random() % 3);

	switch (random() % 24) {
	case 0 ... 3: mmap(x.at, x.bytes, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0); break;
	case 4: mmap(x.at, x.bytes, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0); break;
	case 5: munmap(small.at + random() % 4 / 3, small.bytes - 1); break;
	case 6 ... 10: madvise(x.at, x.bytes - random() % 2, MADV_DONTFORK); break;
	case 11: madvise(small.at + random() % 4 / 3, small.bytes - 1, MADV_DOFORK); break;
	case 12: madvise(x.at, x.bytes, random() % 2 ? MADV_WIPEONFORK : MADV_KEEPONFORK); break;
	case 13 ... 14:
		munmap(x.at + page, x.bytes - page);
		mremap(x.at, page, x.bytes, 0);
		break;
	case 15: mremap(x.at, x.bytes, page, 0); break;
	case 16 ... 17: move(small, any_extent(), 0); break;
	case 18: move(small, pick_extent(small.bytes / page), MREMAP_DONTUNMAP); break;
	case 19: move(x, pick_extent(x.bytes / page), 0); break;
	case 20: move((struct extent){ x.at, 0 }, small, 0); break;
	case 21: attach_segment(x, &segment); break;
	case 22: shmdt(segment); break;
	case 23:
		if (random() % 3 == 0)
			continue_in_child();
	}
}

static void run_random(int seed, int steps)
{
	/* Far below where the kernel puts mappings by itself, so that nothing else comes to fill a hole. */
	char *low = (char *)(1UL << 33);

	must((arena = mmap(low, PAGES * page, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0)) == low);
	srandom(seed);
	for (int step = 1; step <= steps; step++) {
		take_step();
		if (step % STEPS_PER_STATE == 0)
			show_state(seed, step);
	}
}

__attribute__((noipa)) static void protect(char *at, size_t pages) { must(!madvise(at, pages * page, MADV_DONTFORK)); }

static void run_variant(const char *name)
{
	char state[PAGES + 1], *at = mmap(NULL, PAGES * page, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t pages = 8, first = 0, undone = pages;

	if (!strncmp(name, "heap-", 5)) {
		must((at = sbrk((pages + 1) * page)) != (void *)-1);
		at += -(uintptr_t)at % page;
	}
	protect(at, pages);
	if (!strcmp(name, "short")) {
		undone = 2;
	} else if (!strcmp(name, "heap-tail")) {
		first = 1, undone = pages - 1;
	} else if (!strcmp(name, "realloc")) {
		must((at = mremap(at, pages * page, PAGES * page, MREMAP_MAYMOVE)) != MAP_FAILED);
		pages = PAGES;
	} else if (!strcmp(name, "opened")) {
		first = undone = 2;
	} else if (!strcmp(name, "kept") || !strcmp(name, "heap-found")) {
		undone = 0;
	} else if (strcmp(name, "whole")) {
		errx(2, "unknown variant %s", name);
	}
	must(!madvise(at + first * page, undone * page, MADV_DOFORK));
	dprintf(STDOUT_FILENO, "dontfork %zu\n", read_smaps(at, pages, state));
	if (!strcmp(name, "heap-found")) {
		must(qtrace_announce(state, sizeof(state), QTRACE_MR, QTRACE_OBJECT_MR, 1, NULL, 0));
		dprintf(STDOUT_FILENO, "ready\n");
		getchar();
	}
}

int main(int argc, char **argv)
{
	page = sysconf(_SC_PAGESIZE);
	if (argc == 4 && !strcmp(argv[1], "random"))
		run_random(atoi(argv[2]), atoi(argv[3]));
	else if (argc == 2)
		run_variant(argv[1]);
	else
		errx(2, "usage: forkadvice random SEED STEPS, or forkadvice VARIANT");
	return 0;
}
