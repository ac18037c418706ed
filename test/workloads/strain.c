// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * strain
 *
 * Announces a send queue, and puts a tracer under strain as its input says. A line is
 * "TAG COMMAND [NUMBER [WORD]]". When the command is done it prints "COUNT #TAG", where COUNT is
 * the faults on announced rings by getrusage. It starts by printing "PID #0".
 *
 * build: -ldl
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"
#include "witness.h"

#define RING_PAGES 8192
#define CHAINS 6
#define UNUSED __attribute__((unused))

static long page;
static char *ring;
static atomic_long next_page, counted, rounds_done;
static sem_t go, finished;
static pthread_attr_t small_stack;
static char tag[16], word[256];

static char *reserve(size_t bytes)
{
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap of %zu bytes", bytes);
	madvise(memory, bytes, MADV_NOHUGEPAGE);
	return memory;
}

static struct qtrace_slot *announce(char *memory, size_t bytes, enum qtrace_kind kind, long number)
{
	struct qtrace_slot *slot = qtrace_announce(memory, bytes, kind, QTRACE_OBJECT_QP, number, NULL, 0);

	if (!slot)
		err(1, "announce");
	return slot;
}

static void start(void *(*body)(void *))
{
	pthread_t thread;

	if ((errno = pthread_create(&thread, &small_stack, body, NULL)))
		err(1, "pthread_create");
}

static void wait_for(long threads)
{
	while (threads > 0)
		threads -= !sem_wait(&finished);
}

__attribute__((noipa)) static void write_entry(volatile char *entry) { *entry = 1; }

__attribute__((noipa)) static void count_write(void (*write)(volatile char *), char *entry)
{
	long before;

	faults_so_far();	/* so that a new thread's stack is there */
	before = faults_so_far();
	write(entry);
	counted += faults_so_far() - before;
}

static void touch_next(void) { count_write(write_entry, ring + next_page++ * page); }

static void discard_ring(void)
{
	madvise(ring, RING_PAGES * page, MADV_DONTNEED);
	next_page = 0;
}

static void touch(long pages)
{
	while (pages-- > 0) {
		if (next_page == RING_PAGES)
			discard_ring();
		touch_next();
	}
}

/* Faults on unnamed memory, as fast as can be: a read takes no page. */
static void storm(long faults)
{
	static char *memory;

	/* A tracer may take an interest in a ring's neighbours. */
	memory = memory ?: reserve(16UL << 30) + (8UL << 30);
	for (long i = 0; i < faults; i++) {
		if (i % RING_PAGES == 0)
			madvise(memory, RING_PAGES * page, MADV_DONTNEED);
		(void)*(volatile char *)(memory + i % RING_PAGES * page);
	}
}

static void *sleeper(void *unused)
{
	sem_post(&finished);
	while (sem_wait(&go))
		;
	touch_next();
	sem_post(&finished);
	return unused;
}

static void park(long threads)
{
	for (long i = 0; i < threads; i++)
		start(sleeper);
	wait_for(threads);
}

static void wake(long threads)
{
	for (long i = 0; i < threads; i++)
		sem_post(&go);
	wait_for(threads);
}

/* Each link starts the next and ends. If a tracer misses one, it misses all that follow. */
static atomic_bool due[CHAINS];
static atomic_long links;

static void *link_of(void *which)
{
	pthread_t next;

	links++;
	if (atomic_exchange(&due[(long)which], false)) {
		madvise(ring, RING_PAGES * page, MADV_RANDOM);
		touch_next();
		sem_post(&finished);
	}
	if ((errno = pthread_create(&next, &small_stack, link_of, which)))
		err(1, "pthread_create");
	return NULL;
}

static void start_chains(UNUSED long number)
{
	for (long i = 0; i < CHAINS; i++)
		link_of((void *)i);
}

static void count_links(UNUSED long number) { counted = links; }

/* Has every chain touch the ring and make one MADV_RANDOM call, so many times. */
static void pull_chains(long times)
{
	while (times-- > 0) {
		for (long i = 0; i < CHAINS; i++)
			due[i] = true;
		wait_for(CHAINS);
	}
}

/* Announces a terabyte, and writes to so many of its pages. */
static void sparse(long pages)
{
	const size_t bytes = 1UL << 40;
	char *memory = reserve(bytes);

	madvise(memory, bytes, MADV_DONTFORK);
	announce(memory, bytes, QTRACE_RQ, 2);
	for (long i = 0; i < pages; i++)
		count_write(write_entry, memory + bytes / page / pages * i * page);
}

/* Makes, writes to and ends so many queues, at the same few addresses. */
static void churn(long queues)
{
	for (long i = 0; i < queues; i++) {
		char *memory = cold_memory(page);
		struct qtrace_slot *slot = announce(memory, page, QTRACE_RQ, i);

		count_write(write_entry, memory);
		qtrace_withdraw(slot);
		munmap(memory, page);
	}
}

/* Makes so many queues that stay, and writes to every hundredth. */
static void hoard(long queues)
{
	char *memory = reserve(queues * page);

	for (long i = 0; i < queues; i++) {
		announce(memory + i * page, page, QTRACE_RQ, i);
		if (i % 100 == 0)
			count_write(write_entry, memory + i * page);
	}
}

/* Announces so many slots of seeded random bytes, and claims more than the registry has. */
static void scribble(long slots)
{
	struct qtrace_header *registry = qtrace_state_.segment;

	srandom(slots);
	for (long i = 0; i < slots; i++) {
		struct qtrace_slot *slot = (struct qtrace_slot *)registry + 2 + random() % (registry->slots - 2);

		for (size_t at = 0; at < sizeof(*slot); at++)
			((char *)slot)[at] = random();
		slot->address >>= random() % 64;
		slot->bytes >>= random() % 64;
		slot->state %= 4;
		qtrace_mark_(i % 16 ? slot : (struct qtrace_slot *)(slot->address | 1));
	}
	registry->slots = registry->used = ~0U;
}

/* Does all that a tracer hooks, without end, and dies of the first wrong byte. */
static void *mixed_calls(void *unused)
{
	enum { PAGES = 16 };

	for (unsigned char round = 1;; round += 2) {
		unsigned char *memory = (unsigned char *)cold_memory(PAGES * page);
		struct qtrace_slot *slot = announce((char *)memory, PAGES * page, QTRACE_RQ, round);
		int status;

		memset(memory, round, PAGES * page);
		if (madvise(memory, page, MADV_DONTNEED) || madvise(memory + page, page, MADV_DONTFORK))
			err(1, "madvise");
		if (!fork())
			_exit(memory[2 * page] != round);
		if (wait(&status) < 0 || status)
			errx(1, "a child ended with status %#x", status);
		for (long at = 0; at < PAGES * page; at++)
			if (memory[at] != (at < page ? 0 : round))
				errx(1, "byte %ld is %d in round %d", at, memory[at], round);
		qtrace_withdraw(slot);
		munmap(memory, PAGES * page);
		rounds_done++;
		usleep(2000);	/* limits the rate of forks */
	}
	return unused;
}

static void start_calls(UNUSED long number)
{
	start(mixed_calls);
}

/* Waits until mixed_calls has made so many more rounds. */
static void await_calls(long rounds)
{
	for (long goal = rounds_done + rounds; rounds_done < goal;)
		usleep(1000);
}

/* Runs a child with the process id in WORD, or any if that is 0, that writes to a ring of its own. */
static void child(long pages)
{
	pid_t wanted = atoi(word), pid;
	struct clone_args args = { .exit_signal = SIGCHLD, .set_tid = wanted ? (uintptr_t)&wanted : 0, .set_tid_size = !!wanted };
	int status;

	if ((pid = syscall(SYS_clone3, &args, sizeof(args))) < 0)
		err(1, "clone3");
	if (!pid) {
		ring = reserve(RING_PAGES * page);
		announce(ring, RING_PAGES * page, QTRACE_RQ, pages);
		touch(pages);
		_exit(0);
	}
	if (waitpid(pid, &status, 0) < 0 || status)
		errx(1, "the child ended with status %#x", status);
	counted = pid;
}

static void *replace(void *unused)
{
	execl(word, word, tag, NULL);
	err(1, "%s", word);
	return unused;
}

static void exec_from_thread(UNUSED long number)
{
	start(replace);
	wait_for(1);
}

static void (*from_library)(volatile char *);

static void load(UNUSED long number)
{
	void *library = dlopen(word, RTLD_NOW);

	if (!library || !(from_library = dlsym(library, "entry_point")))
		errx(1, "%s", dlerror());
	from_library(word);	/* pages its code in */
}

static void touch_by_library(long pages)
{
	while (pages-- > 0)
		count_write(from_library, ring + next_page++ * page);
}

static void answer(long count) { dprintf(1, "%ld #%s\n", count, tag); }

static void *run_commands(void *unused);

static pthread_t main_thread;

static void *take_over(void *unused)
{
	pthread_join(main_thread, NULL);
	answer(0);
	return run_commands(unused);
}

static void end_main_thread(UNUSED long number)
{
	main_thread = pthread_self();
	start(take_over);
	pthread_exit(NULL);
}

static const struct { const char *name; void (*run)(long); } commands[] = {
	{ "touch", touch }, { "storm", storm }, { "park", park }, { "wake", wake },
	{ "start-chains", start_chains }, { "pull-chains", pull_chains }, { "count-links", count_links },
	{ "sparse", sparse }, { "churn", churn }, { "hoard", hoard }, { "scribble", scribble },
	{ "start-calls", start_calls }, { "await-calls", await_calls },
	{ "child", child }, { "exec", exec_from_thread }, { "end-main-thread", end_main_thread },
	{ "load", load }, { "touch-by-library", touch_by_library }, { NULL, NULL },
};

static void *run_commands(void *unused)
{
	char line[512], name[32];

	while (fgets(line, sizeof(line), stdin)) {
		long number = 0, i = 0;

		if (sscanf(line, "%15s %31s %ld %255s", tag, name, &number, word) < 2)
			errx(2, "bad line: %s", line);
		while (commands[i].name && strcmp(commands[i].name, name))
			i++;
		if (!commands[i].name)
			errx(2, "no command %s", name);
		discard_ring();
		counted = 0;
		commands[i].run(number);
		answer(counted);
	}
	_exit(0);
	return unused;
}

int main(int argc, char **argv)
{
	snprintf(tag, sizeof(tag), "%s", argc > 1 ? argv[1] : "0");
	page = sysconf(_SC_PAGESIZE);
	pthread_attr_init(&small_stack);
	pthread_attr_setstacksize(&small_stack, 128 << 10);
	pthread_attr_setdetachstate(&small_stack, PTHREAD_CREATE_DETACHED);
	sem_init(&go, 0, 0);
	sem_init(&finished, 0, 0);
	warm_up();
	ring = reserve(RING_PAGES * page);
	announce(ring, RING_PAGES * page, QTRACE_SQ, 1);
	answer(getpid());
	run_commands(NULL);
}
