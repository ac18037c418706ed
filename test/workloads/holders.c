// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * holders DEVICE MODE [NUMBER]
 *
 * Registers memory in costly ways and in the ways that cure them, each from a function of its own:
 *
 *	slow		untouched memory, twice as much each time until that is slow; then as much, prepared in each way
 *	churn		one buffer for each transfer; once; a pool; and ranges that differ
 *	orphan		drops memory that is still registered
 *	tidy		deregisters it first
 *	leak		holds NUMBER registrations and one of another size
 *	grow		for NUMBER seconds: a leak, its fix, a pool and a cache
 *	child		a child registers its parent's registration anew and ends; the parent then deregisters it
 *	sites		holds NUMBER registrations from 1,000 functions, once it has read a line
 *
 * At the end it prints "site NAME CALLS HELD FAULTS NANOSECONDS" for each function, by its own count and
 * clock, and "memory VMPIN RSSANON" in bytes. With HOLD set, it then waits for a line.
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <sys/wait.h>
#include <time.h>

#include "queues.h"

#define KIB 1024L
#define MIB (1024 * KIB)
#define HUGE_PAGE (2 * MIB)
#define TRANSFERS 110

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

struct site {
	const char *name;
	long calls, held, faults, spent, last;
};

static struct ibv_pd *pd;
static struct site sites[16];

static long now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000 + t.tv_nsec;
}

static struct site *site_of(const char *name)
{
	struct site *site = sites;

	while (site->name && strcmp(site->name, name))
		site++;
	site->name = name;
	return site;
}

#define SITE(name) \
	__attribute__((noipa)) static struct ibv_mr *name(char *memory, size_t bytes) \
	{ \
		struct site *site = site_of(#name); \
		long faults = faults_so_far(), began = now(); \
		struct ibv_mr *mr = made(ibv_reg_mr(pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE)); \
		site->spent += site->last = now() - began; \
		site->faults += faults_so_far() - faults; \
		site->calls++, site->held++; \
		return mr; \
	}
#define RELEASE(name, mr) do { done(ibv_dereg_mr(mr)); site_of(#name)->held--; } while (0)

SITE(untouched) SITE(map_populate) SITE(populate_write) SITE(written) SITE(huge_pages)
SITE(per_transfer) SITE(once) SITE(whole_pool) SITE(other_ranges)
SITE(connect_peer) SITE(leaky) SITE(released) SITE(pool) SITE(cache)

static char *memory_with(size_t bytes, int advice)
{
	char *memory = cold_memory(bytes + HUGE_PAGE);

	memory += -(uintptr_t)memory & (HUGE_PAGE - 1);
	if (madvise(memory, bytes, advice))
		err(1, "advice %d", advice);
	return memory;
}

static void slow(void)
{
	size_t bytes = 4 * MIB;
	char *memory;

	do {
		memory = memory_with(bytes *= 2, MADV_NOHUGEPAGE);
		RELEASE(untouched, untouched(memory, bytes));
		munmap(memory, bytes);
	} while (site_of("untouched")->last < 200000000 && bytes < 512 * MIB);

	memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	RELEASE(map_populate, map_populate(memory, bytes));
	munmap(memory, bytes);

	memory = memory_with(bytes, MADV_POPULATE_WRITE);
	RELEASE(populate_write, populate_write(memory, bytes));
	munmap(memory, bytes);

	memory = memset(memory_with(bytes, MADV_NORMAL), 1, bytes);
	RELEASE(written, written(memory, bytes));
	munmap(memory, bytes);

	memory = memory_with(bytes, MADV_HUGEPAGE);
	RELEASE(huge_pages, huge_pages(memory, bytes));
	printf("bytes %zu\n", bytes);
}

static void churn(void)
{
	char *buffer = cold_memory(16 * KIB), *slices = cold_memory(TRANSFERS * 4 * KIB);

	for (int i = 0; i < TRANSFERS; i++) {
		RELEASE(per_transfer, per_transfer(buffer, 16 * KIB));
		RELEASE(other_ranges, other_ranges(slices + i * 4 * KIB, 4 * KIB));
	}
	once(cold_memory(16 * KIB), 16 * KIB);
	whole_pool(slices, TRANSFERS * 4 * KIB);
}

static void give_up(bool tidy)
{
	char *arena = cold_memory(20 * MIB);

	for (char *memory = arena; memory < arena + 20 * MIB; memory += MIB) {
		struct ibv_mr *mr = connect_peer(memory, MIB);

		if (tidy)
			RELEASE(connect_peer, mr);
		if ((memory - arena) / MIB % 2 ? munmap(memory, MIB) : madvise(memory, MIB, MADV_DONTNEED))
			err(1, "giving memory up");
	}
}

static void leak(long count)
{
	char *arena = cold_memory(count * 4 * KIB);

	for (long i = 0; i < count; i++)
		leaky(arena + i * 4 * KIB, 4 * KIB);
	pool(cold_memory(MIB), MIB);
}

static void grow(long seconds)
{
	struct ibv_mr *cached[40] = { 0 };
	long end = now() + seconds * 1000000000;

	for (int i = 0; i < 64; i++)
		pool(cold_memory(4 * KIB), 4 * KIB);
	for (int i = 0; now() < end; i++) {
		leaky(cold_memory(4 * KIB), 4 * KIB);
		RELEASE(released, released(cold_memory(4 * KIB), 4 * KIB));
		if (cached[i % 40])
			RELEASE(cache, cached[i % 40]);
		cached[i % 40] = cache(cold_memory(4 * KIB), 4 * KIB);
		usleep(250000);
	}
}

static void change_in_a_child(void)
{
	struct ibv_mr *mr = released(cold_memory(16 * KIB), 16 * KIB);
	long began;
	int status;

	pool(cold_memory(8 * KIB), 8 * KIB);
	began = now();
	if (!fork())
		_exit(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, cold_memory(64 * KIB), 64 * KIB, 0));
	made(wait(&status) > 0 && !status);
	site_of("released")->spent += now() - began;
	RELEASE(released, mr);
}

#define TEN(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7) each(n##8) each(n##9)
#define HUNDRED(each, n) TEN(each, n##0) TEN(each, n##1) TEN(each, n##2) TEN(each, n##3) TEN(each, n##4) \
	TEN(each, n##5) TEN(each, n##6) TEN(each, n##7) TEN(each, n##8) TEN(each, n##9)
#define THOUSAND(each) HUNDRED(each, 0) HUNDRED(each, 1) HUNDRED(each, 2) HUNDRED(each, 3) HUNDRED(each, 4) \
	HUNDRED(each, 5) HUNDRED(each, 6) HUNDRED(each, 7) HUNDRED(each, 8) HUNDRED(each, 9)
#define DEFINE(n) __attribute__((noipa, optimize("O0"))) static void *site_##n(char *at) { return ibv_reg_mr(pd, at, 64, IBV_ACCESS_LOCAL_WRITE); }
#define LIST(n) site_##n,

THOUSAND(DEFINE)

static void from_many_sites(long count)
{
	static void *(*const many[])(char *) = { THOUSAND(LIST) };
	char *arena = cold_memory(64 * count);

	pause_for_input("ready");
	for (long i = 0; i < count; i++)
		made(many[i % 1000](arena + 64 * i));
}

static long status_bytes(const char *name)
{
	for (char *line = first_line("/proc/self/status"); line; line = strtok(NULL, "\n"))
		if (!strncmp(line, name, strlen(name)))
			return atol(line + strlen(name)) * KIB;
	errx(1, "no %s", name);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[2] : "";
	long number = argc > 3 ? atol(argv[3]) : 0;

	if (argc < 3)
		errx(2, "usage: holders DEVICE MODE [NUMBER]");
	warm_up();
	pd = open_adapter(argv[1]).pd;
	if (!strcmp(mode, "slow"))
		slow();
	else if (!strcmp(mode, "churn"))
		churn();
	else if (!strcmp(mode, "orphan") || !strcmp(mode, "tidy"))
		give_up(!strcmp(mode, "tidy"));
	else if (!strcmp(mode, "leak"))
		leak(number);
	else if (!strcmp(mode, "grow"))
		grow(number);
	else if (!strcmp(mode, "child"))
		change_in_a_child();
	else if (!strcmp(mode, "sites"))
		from_many_sites(number);
	else
		errx(2, "no mode %s", mode);
	printf("process %d %s\n", getpid(), mode);
	for (struct site *site = sites; site->name; site++)
		printf("site %s %ld %ld %ld %ld\n", site->name, site->calls, site->held, site->faults, site->spent);
	printf("memory %ld %ld\n", status_bytes("VmPin:"), status_bytes("RssAnon:"));
	if (getenv("HOLD"))
		pause_for_input("holding");
	return 0;
}
