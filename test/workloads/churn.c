// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * churn LIBRARY [DEVICE]
 *
 * Does for ever what a tracer must forget again, as its input says. As in strain.c, a line is
 * "TAG COMMAND NUMBER", and the answer is the faults on its send queue, by getrusage.
 *
 *	rounds	has new processes, threads, libraries, stacks, buffers and advice in each round
 *	flood	makes so many calls, as fast as can be
 *	storm	faults so often on unnamed memory, and answers with the CPU time of one fault in ns
 *
 * LIBRARY has a function entry_point that calls its argument. With a DEVICE it also registers memory.
 *
 * build: -ldl -fno-optimize-sibling-calls
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"
#include "queues.h"

#define RING_PAGES 1024
#define ARENA (64UL << 30)
#define DEPTH 24

static size_t page;
static char *ring, *arena, *elsewhere, **arguments;
static long serial, next_page;
static atomic_long counted;
static struct adapter adapter;

static char *reserve(size_t bytes)
{
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap of %zu bytes", bytes);
	madvise(memory, bytes, MADV_NOHUGEPAGE);
	return memory;
}

static struct qtrace_slot *announce(char *memory, size_t bytes, enum qtrace_kind kind)
{
	struct qtrace_slot *slot = qtrace_announce(memory, bytes, kind, QTRACE_OBJECT_QP, serial, NULL, 0);

	if (!slot)
		err(1, "announce");
	return slot;
}

static void touch_ring(void)
{
	long before;

	faults_so_far();	/* so that a new thread's stack is there */
	before = faults_so_far();
	(void)*(volatile char *)(ring + next_page++ * page);
	counted += faults_so_far() - before;
}

static void touch_elsewhere(void) { (void)*(volatile char *)(elsewhere + next_page++ * page); }

/* The digits of path choose the functions on the way to leaf, so that hardly two stacks are equal. */
static void descend(unsigned long path, int depth, void (*leaf)(void));

#define STEP(name) \
	__attribute__((noipa)) static void name(unsigned long path, int depth, void (*leaf)(void)) { descend(path, depth, leaf); }
STEP(north) STEP(east) STEP(south) STEP(west)

static void descend(unsigned long path, int depth, void (*leaf)(void))
{
	static void (*const steps[])(unsigned long, int, void (*)(void)) = { north, east, south, west };

	if (depth)
		steps[path % 4](path / 4, depth - 1, leaf);
	else
		leaf();
}

static void from_new_stack(void (*leaf)(void)) { descend(random() << 31 | random(), DEPTH / 2, leaf); }

/* A buffer at a place that has had none, from its first advice to its end. */
static void use_buffer(void)
{
	char *memory = arena + random() % (ARENA / 4 >> 21) * (1 << 21);
	struct qtrace_slot *slot;
	struct ibv_mr *mr = NULL;

	madvise(memory, 2 * page, MADV_DONTFORK);
	memory[0] = 1;
	if (adapter.pd)
		mr = made(ibv_reg_mr(adapter.pd, memory, page, IBV_ACCESS_LOCAL_WRITE));
	slot = announce(memory + page, page, serial % 2 ? QTRACE_MR : QTRACE_RQ);
	memory[page] = 1;
	qtrace_withdraw(slot);
	if (mr)
		done(ibv_dereg_mr(mr));
	madvise(memory, 2 * page, MADV_DOFORK);
	madvise(memory, 2 * page, MADV_DONTNEED);
}

/* As an allocator does to pages that it has never had before. The kernel joins them into one mapping. */
static void commit_pages(void)
{
	static size_t used;
	char *memory = arena + ARENA / 2 + used++ * page % (ARENA / 4);

	if (mmap(memory + ARENA / 4, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
		err(1, "mmap");
	madvise(memory, page, MADV_POPULATE_READ);
}

static void *run_thread(void *unused)
{
	char name[16];

	snprintf(name, sizeof(name), "t%d", gettid());
	pthread_setname_np(pthread_self(), name);
	from_new_stack(touch_ring);
	return unused;
}

static void use_library(void)
{
	char path[64];
	void (*entry_point)(void (*)(void));
	int from = open(arguments[1], O_RDONLY), to;
	void *library;

	snprintf(path, sizeof(path), "./library-%ld.so", serial);
	to = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
	if (sendfile(to, from, NULL, 1 << 20) <= 0 || close(from) || close(to))
		err(1, "copy %s", arguments[1]);
	if (!(library = dlopen(path, RTLD_NOW)) || !(entry_point = dlsym(library, "entry_point")))
		errx(1, "%s", dlerror());
	entry_point(touch_ring);
	dlclose(library);
	/* Each stays for a while, so that the tracer can read it. */
	snprintf(path, sizeof(path), "./library-%ld.so", serial - 64);
	unlink(path);
}

/* A program that ends with its buffers all over its address space. */
static int run_child(void)
{
	const size_t bytes = 15 << 20;

	for (int i = 0; i < 8; i++) {
		char *memory = reserve(bytes);

		announce(memory, bytes, QTRACE_RQ);
		*memory = 1;
	}
	return 0;
}

static void await(pid_t child)
{
	int status;

	if (child < 0 || waitpid(child, &status, 0) < 0 || status)
		errx(1, "a child failed");
}

static void start_processes(void)
{
	char *child_arguments[] = { arguments[0], NULL };
	pid_t child;

	if ((errno = posix_spawn(&child, "/proc/self/exe", NULL, NULL, child_arguments, environ)))
		err(1, "posix_spawn");
	await(child);
	/* A fork copies page tables, which grow here. */
	if (serial % 16)
		return;
	if (!(child = fork()))
		_exit(run_child());
	await(child);
}

static void run_round(void)
{
	pthread_t thread;

	serial++;
	next_page = 0;
	madvise(ring, RING_PAGES * page, MADV_DONTNEED);
	madvise(elsewhere, RING_PAGES * page, MADV_DONTNEED);
	start_processes();
	use_library();
	for (int i = 0; i < 4; i++)
		if ((errno = pthread_create(&thread, NULL, run_thread, NULL)) || (errno = pthread_join(thread, NULL)))
			err(1, "a thread");
	for (int i = 0; i < 8; i++)
		from_new_stack(use_buffer);
	for (int i = 0; i < 32; i++) {
		from_new_stack(touch_ring);
		from_new_stack(touch_elsewhere);
		commit_pages();
	}
}

static long cpu_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Its faults are spread over much of the address space, and none is near a live buffer. */
static long storm(long faults)
{
	const long places = 1024, apart = 1 << 21, each = 16;
	char *memory = arena + ARENA / 4 + apart;
	long spent = 0, taken = 0;

	while (taken < faults) {
		madvise(memory, places * apart, MADV_DONTNEED);
		spent -= cpu_time();
		for (long i = 0; i < places * each; i++, taken++)
			(void)*(volatile char *)(memory + i / each * apart + i % each * page);
		spent += cpu_time();
	}
	return spent / taken;
}

int main(int argc, char **argv)
{
	char command[16];
	long tag, number;

	page = getpagesize();
	arguments = argv;
	if (argc < 2)
		return run_child();
	warm_up();
	if (argc > 2)
		adapter = open_adapter(argv[2]);
	ring = reserve(RING_PAGES * page);
	arena = reserve(ARENA);
	elsewhere = arena + ARENA / 2 - RING_PAGES * page;
	announce(ring, RING_PAGES * page, QTRACE_SQ);
	dprintf(1, "%d #0\n", getpid());
	while (scanf("%ld %15s %ld", &tag, command, &number) == 3) {
		counted = 0;
		if (!strcmp(command, "storm"))
			counted = storm(number);
		else if (!strcmp(command, "flood"))
			while (number-- > 0)
				qtrace_withdraw(announce(elsewhere, page, QTRACE_RQ));
		else
			while (number-- > 0)
				run_round();
		dprintf(1, "%ld #%ld\n", counted, tag);
	}
	return 0;
}
