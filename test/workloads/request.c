/*
 * A service whose requests spend their time on memory. For each it prints its name, when it began
 * and ended by the wall clock, the nanoseconds that it waited for a CPU and that it computed, and its faults.
 *
 * calls     maps and populates, protects, forks and unmaps
 * waits     reads pages that a userfaultfd monitor is slow to supply
 * ring      writes to each page of an announced ring
 * writes    writes to fresh pages
 * flood     reads more fresh pages than a tracer has a budget for
 * computes  works for a while before each write to a fresh page
 * sleeps    does nothing
 *
 * build: -pthread
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../include/qtrace.h"

#define SITE __attribute__((noinline, noclone, optimize("no-optimize-sibling-calls")))
#define NEED(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { CACHE_PAGES = 8192, LAZY_PAGES = 8, FLOOD_PAGES = 131072, FILL_PAGES = 16384, RING_PAGES = 8192, COMPUTE_NS = 20000 };

static long page;
static int monitored;
static char *lazy, *fresh, *table, *ring, *results;
static long long computed;

static char *map(long pages, int flags)
{
	char *memory = mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	NEED(memory != MAP_FAILED);
	return memory;
}

/* A gap keeps each range out of the others' mappings, and away from the ring. */
static char *small_pages(long pages)
{
	char *memory = map(pages + FILL_PAGES, 0);

	NEED(!madvise(memory, pages * page, MADV_NOHUGEPAGE));
	return memory;
}

SITE static void rebuild_cache(void)
{
	char *cache = map(CACHE_PAGES, MAP_POPULATE);
	pid_t child;

	NEED(!mprotect(cache, CACHE_PAGES * page, PROT_READ));
	NEED((child = fork()) >= 0);
	if (!child)
		_exit(0);
	NEED(!munmap(cache, CACHE_PAGES * page));
}

SITE static void read_lazy_pages(void)
{
	for (long i = 0; i < LAZY_PAGES; i++)
		(void)*(volatile char *)(lazy + i * page);
}

SITE static void scan_table(void)
{
	for (long i = 0; i < FLOOD_PAGES; i++)
		(void)*(volatile char *)(fresh + i * page);
}

SITE static void do_nothing(void)
{
	usleep(50000);
}

SITE static void fill_table(void)
{
	for (long i = 0; i < FILL_PAGES; i++)
		*(volatile char *)(table + i * page) = 1;
}

SITE static void fill_ring(void)
{
	for (long i = 0; i < RING_PAGES; i++)
		*(volatile char *)(ring + i * page) = 1;
}

static long long wall_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

SITE static void compute(void)
{
	for (long i = 0; i < FILL_PAGES; i++) {
		long long began = wall_clock(), now;

		while ((now = wall_clock()) < began + COMPUTE_NS)
			;
		computed += now - began;
		*(volatile char *)(results + i * page) = 1;
	}
}

static void *monitor(void *unused)
{
	struct uffd_msg message;

	while (read(monitored, &message, sizeof(message)) == sizeof(message)) {
		struct uffdio_zeropage zero = { .range = { message.arg.pagefault.address & -page, page } };

		usleep(20000);
		NEED(!ioctl(monitored, UFFDIO_ZEROPAGE, &zero));
	}
	return unused;
}

static void start_monitor(void)
{
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = { .range = { (long)lazy, LAZY_PAGES * page }, .mode = UFFDIO_REGISTER_MODE_MISSING };
	pthread_t thread;

	NEED((monitored = syscall(SYS_userfaultfd, 0)) >= 0);
	NEED(!ioctl(monitored, UFFDIO_API, &api) && !ioctl(monitored, UFFDIO_REGISTER, &range));
	NEED(!pthread_create(&thread, NULL, monitor, NULL));
}

struct reading {
	long long wall, queued;
	long faults;
};

static void read_counters(struct reading *reading)
{
	char text[128] = "";
	struct rusage usage;
	int file = open("/proc/thread-self/schedstat", O_RDONLY);

	NEED(read(file, text, sizeof(text) - 1) > 0 && sscanf(text, "%*d %lld", &reading->queued) == 1 && !close(file));
	NEED(!getrusage(RUSAGE_THREAD, &usage));
	reading->faults = usage.ru_minflt + usage.ru_majflt;
}

static void serve(const char *name, void (*request)(void))
{
	struct reading before, after;

	wall_clock();
	read_counters(&before);
	read_counters(&before);
	before.wall = wall_clock();
	request();
	after.wall = wall_clock();
	read_counters(&after);
	printf("%s %lld %lld %lld %lld %ld\n", name, before.wall, after.wall, after.queued - before.queued, computed, after.faults - before.faults);
}

int main(void)
{
	page = sysconf(_SC_PAGESIZE);
	lazy = map(LAZY_PAGES, 0);
	fresh = small_pages(FLOOD_PAGES);
	table = small_pages(FILL_PAGES);
	results = small_pages(FILL_PAGES);
	ring = small_pages(RING_PAGES);
	qtrace_announce(ring, RING_PAGES * page, QTRACE_SQ, QTRACE_OBJECT_QP, 1, "tx", 0);
	start_monitor();
	/* A first call may fault. */
	do_nothing();
	serve("waits", read_lazy_pages);
	serve("sleeps", do_nothing);
	serve("calls", rebuild_cache);
	NEED(wait(NULL) > 0);
	serve("ring", fill_ring);
	serve("writes", fill_table);
	serve("flood", scan_table);
	serve("computes", compute);
	return 0;
}
