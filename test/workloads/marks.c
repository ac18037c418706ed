// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * marks [GENERATIONS]
 *
 * Makes buffers in each way that a tracer must remember, and some that it may forget. It prints
 * "ready" and waits for a line. Then it writes to each, and prints "live ADDRESS" or "ended ADDRESS".
 *
 * With GENERATIONS it then hands its buffers down a line of processes. Each writes to them, announces
 * one more, starts the next, and then ends or calls exec.
 */
#define _GNU_SOURCE
#include <sys/wait.h>

#include "../../include/qtrace.h"
#include "witness.h"

#define APART (64UL << 20)
#define LARGE (32UL << 20)

static size_t page;

/* Returns memory that is far from all that it has returned before. */
static char *place(void)
{
	static char *next;

	next = next ?: mmap(NULL, 2048 * APART, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (next == MAP_FAILED)
		err(1, "mmap");
	return next += APART;
}

static struct qtrace_slot *announce(char *memory, size_t bytes)
{
	struct qtrace_slot *slot = qtrace_announce(memory, bytes, QTRACE_SQ, QTRACE_OBJECT_QP, 1, NULL, 0);

	if (!slot)
		err(1, "announce");
	return slot;
}

static void touch(const char *state, volatile char *address)
{
	*address = 1;
	dprintf(1, "%s %lu\n", state, (uintptr_t)address);
}

static void announce_filling(char *memory)
{
	struct qtrace_slot *slot = announce(place(), page);

	qtrace_step_(slot);
	slot->address = (uintptr_t)memory;
	slot->state = QTRACE_FILLING;
	qtrace_step_(slot);
	qtrace_mark_(slot);
}

static void hand_down(long generations)
{
	char *first = place(), *last = first;

	announce(first, page);
	while (generations-- > 0) {
		touch("live", first);
		touch("live", last);
		announce(last = place(), page);
		if (fork()) {
			if (generations % 2)
				execl("/bin/true", "true", NULL);
			_exit(0);
		}
	}
}

int main(int argc, char **argv)
{
	char *plain = place(), *large = place(), *filling = place(), *unmapped = place(), *from = place(), *moved = place();
	char *inherited = place(), *withdrawn = place(), *of_the_dead = place(), byte;
	struct qtrace_slot *slot;
	int go[2], done[2];

	page = getpagesize();
	if (pipe(go) || pipe(done))
		err(1, "pipe");
	slot = announce(inherited, page);
	if (!fork()) {
		close(go[1]);
		if (!read(go[0], &byte, 1))
			touch("live", inherited);
		hand_down(argc > 1 ? atol(argv[1]) : 0);
		_exit(0);
	}
	close(done[1]);
	qtrace_withdraw(slot);
	if (!fork()) {
		announce(of_the_dead, page);
		_exit(0);
	}
	wait(NULL);
	announce(plain, page);
	announce(large, LARGE);
	announce_filling(filling);
	announce(unmapped, page);
	munmap(unmapped, page);
	announce(from, page);
	if (mremap(from, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, moved) != moved)
		err(1, "mremap");
	qtrace_withdraw(announce(withdrawn, page));

	pause_for_input("ready");
	if (mmap(unmapped, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != unmapped)
		err(1, "mmap");
	touch("live", plain);
	touch("live", large + LARGE - 1);
	touch("live", filling);
	touch("live", unmapped);
	touch("live", moved);
	touch("ended", withdrawn);
	touch("ended", of_the_dead);
	close(go[1]);
	return read(done[0], &byte, 1);
}
