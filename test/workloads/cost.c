// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * cost WORK COUNT
 *
 * Does COUNT units of work on the last CPU, and prints the nanoseconds that they took and the CPU
 * time of its whole life.
 *
 *	storm		faults on memory with no name
 *	steady		the same, as if every lap were as fast as the fastest
 *	queue		faults on an announced ring, three calls deep
 *	post		writes to an announced ring that is resident
 *	syscall		calls getppid
 *	threads		starts threads that sleep, prints "ready" and waits for a line
 *	buffers		announces a page each and writes to it, then does the same
 */
#define _GNU_SOURCE
#include <sched.h>
#include <time.h>

#include "../../include/qtrace.h"
#include "witness.h"

#define PAGES 4096
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static size_t page;

static long nanoseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

FRAME static void write_entry(volatile char *entry) { *entry = 1; }
FRAME static void post(char *entry) { write_entry(entry); }

FRAME static long lap(char *ring, long entries)
{
	long began = nanoseconds(CLOCK_MONOTONIC);

	for (long i = 0; i < entries; i++)
		post(ring + i % PAGES * page);
	return nanoseconds(CLOCK_MONOTONIC) - began;
}

/* Only the writes are timed, and not the dropping of their pages. */
static long fault(char *ring, long count)
{
	long spent = 0;

	for (; count > 0; count -= PAGES) {
		madvise(ring, PAGES * page, MADV_DONTNEED);
		spent += lap(ring, count < PAGES ? count : PAGES);
	}
	return spent;
}

static long fault_steadily(char *ring, long count)
{
	long best = fault(ring, PAGES), spent;

	for (long done = PAGES; done < count; done += PAGES)
		if ((spent = fault(ring, PAGES)) < best)
			best = spent;
	return best * count / PAGES;
}

static char *announced(char *ring, size_t bytes, long number)
{
	if (!qtrace_announce(ring, bytes, QTRACE_SQ, QTRACE_OBJECT_QP, number, NULL, 0))
		err(1, "announce");
	return ring;
}

static void *sleep_on(void *unused)
{
	pause();
	return unused;
}

static long work(const char *name, long count, char *ring)
{
	long began = nanoseconds(CLOCK_MONOTONIC);
	pthread_t thread;

	if (!strcmp(name, "storm"))
		return fault(ring, count);
	if (!strcmp(name, "steady"))
		return fault_steadily(ring, count);
	if (!strcmp(name, "queue"))
		return fault(announced(ring, PAGES * page, 1), count);
	if (!strcmp(name, "post"))
		return lap(announced(ring, PAGES * page, 1), count);
	if (!strcmp(name, "syscall")) {
		while (count--)
			syscall(SYS_getppid);
		return nanoseconds(CLOCK_MONOTONIC) - began;
	}
	if (!strcmp(name, "threads")) {
		while (--count > 0)
			if ((errno = pthread_create(&thread, NULL, sleep_on, NULL)))
				err(1, "pthread_create");
	} else if (!strcmp(name, "buffers")) {
		pause_for_input("waiting");
		ring = cold_memory(count * page);
		for (long i = 0; i < count; i++)
			post(announced(ring + i * page, page, i));
	} else {
		errx(2, "no such work: %s", name);
	}
	pause_for_input("ready");
	return 0;
}

int main(int argc, char **argv)
{
	cpu_set_t cpus;
	char *ring;
	long spent;

	if (argc != 3)
		errx(2, "usage: cost WORK COUNT");
	CPU_ZERO(&cpus);
	CPU_SET(sysconf(_SC_NPROCESSORS_ONLN) - 1, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
	page = getpagesize();
	ring = cold_memory(PAGES * page);
	madvise(ring, PAGES * page, MADV_NOHUGEPAGE);
	madvise(ring, PAGES * page, MADV_POPULATE_WRITE);
	spent = work(argv[1], atol(argv[2]), ring);
	printf("%ld %ld\n", spent, nanoseconds(CLOCK_PROCESS_CPUTIME_ID));
	return 0;
}
