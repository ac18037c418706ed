// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * cost WORK COUNT
 *
 * Does COUNT units of work on the last CPU, and prints the nanoseconds that they took and the CPU
 * time of its whole life.
 *
 *	storm		faults on memory with no name
 *	queue		faults on an announced ring, three calls deep
 *	deep		the same, below 40 frames that take 10 KiB
 *	post		writes to an announced ring that is resident
 *	syscall		calls getppid
 *	madvise		drops a page that is absent, in a process that has a ring elsewhere
 *	mmap, munmap	maps pages there and unmaps them, and times one of the two
 *	thread		starts a thread and joins it
 *
 * With "steady-" before its name, one of those is timed as if every lap were as fast as the fastest.
 * With REST set, it sleeps for a second after the first lap, so that a tracer gets to see its stacks.
 *
 *	threads		starts threads that sleep, prints "ready" and waits for a line
 *	flood		waits for a line, makes a storm away from its ring, then does the same
 *	buffers		announces a page each and writes to it, then does the same
 */
#define _GNU_SOURCE
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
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
	madvise(ring, PAGES * page, MADV_DONTNEED);
	return lap(ring, count);
}

FRAME static long fault_below(int frames, char *ring, long count)
{
	volatile char locals[240];

	locals[0] = 0;
	return (frames ? fault_below(frames - 1, ring, count) : fault(ring, count)) + locals[0];
}

static long fault_deeply(char *ring, long count) { return fault_below(40, ring, count); }

static long call_getppid(char *ring, long count)
{
	long began = nanoseconds(CLOCK_MONOTONIC);

	while (count--)
		syscall(SYS_getppid);
	return nanoseconds(CLOCK_MONOTONIC) - began;
}

/* Its upper half keeps the rest, and the mappings that the kernel puts below it, away from the ring. */
static char *arena;

static long advise(char *ring, long count)
{
	long began = nanoseconds(CLOCK_MONOTONIC);

	for (long i = 0; i < count; i++)
		madvise(arena + i * page, page, MADV_DONTNEED);
	return nanoseconds(CLOCK_MONOTONIC) - began;
}

static long map_and_unmap(long count, bool time_mmap)
{
	static char *mapped[PAGES];
	long began = nanoseconds(CLOCK_MONOTONIC), between;

	for (long i = 0; i < count; i++)
		mapped[i] = mmap(NULL, 16 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	between = nanoseconds(CLOCK_MONOTONIC);
	for (long i = 0; i < count; i++)
		if (munmap(mapped[i], 16 * page))
			err(1, "munmap");
	return time_mmap ? between - began : nanoseconds(CLOCK_MONOTONIC) - between;
}

static long map(char *ring, long count) { return map_and_unmap(count, true); }
static long unmap(char *ring, long count) { return map_and_unmap(count, false); }

static pthread_t start_thread(void *(*function)(void *))
{
	pthread_t thread;

	if ((errno = pthread_create(&thread, NULL, function, NULL)))
		err(1, "pthread_create");
	return thread;
}

static void *do_nothing(void *unused) { return unused; }

static long start_and_join(char *ring, long count)
{
	long began = nanoseconds(CLOCK_MONOTONIC);

	while (count--)
		pthread_join(start_thread(do_nothing), NULL);
	return nanoseconds(CLOCK_MONOTONIC) - began;
}

static const struct timed_work {
	const char *name;
	long (*lap)(char *ring, long count);
	bool has_ring;
} timed_works[] = {
	{ "storm", fault, false }, { "queue", fault, true }, { "deep", fault_deeply, true }, { "post", lap, true },
	{ "syscall", call_getppid, true }, { "madvise", advise, true }, { "mmap", map, true }, { "munmap", unmap, true },
	{ "thread", start_and_join, true },
};

static long run_laps(const struct timed_work *work, char *ring, long count, bool steady)
{
	long total = 0, best = LONG_MAX;

	for (long left = count; left > 0; left -= PAGES) {
		long spent = work->lap(ring, left < PAGES ? left : PAGES);

		if (left == count && getenv("REST"))
			sleep(1);
		total += spent;
		if (left >= PAGES && spent < best)
			best = spent;
	}
	return steady && count >= PAGES ? best * count / PAGES : total;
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
	bool steady = !strncmp(name, "steady-", 7);

	for (size_t i = 0; i < sizeof(timed_works) / sizeof(*timed_works); i++) {
		const struct timed_work *timed = &timed_works[i];

		if (!strcmp(name + 7 * steady, timed->name))
			return run_laps(timed, timed->has_ring ? announced(ring, PAGES * page, 1) : ring, count, steady);
	}
	if (!strcmp(name, "threads")) {
		while (--count > 0)
			start_thread(sleep_on);
	} else if (!strcmp(name, "flood")) {
		announced(cold_memory(64 << 20), page, 1);
		pause_for_input("waiting");
		run_laps(&timed_works[0], ring, count, false);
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
	arena = cold_memory(2 * PAGES * page);
	spent = work(argv[1], atol(argv[2]), ring);
	printf("%ld %ld\n", spent, nanoseconds(CLOCK_PROCESS_CPUTIME_ID));
	return 0;
}
