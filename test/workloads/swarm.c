// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * swarm [THREADS]
 *
 * Starts threads in lanes, where each thread starts the next and ends, until it has started at
 * least THREADS and a line or the end of input has arrived. The last thread of each lane then
 * forks a child that faults on many threads, and prints the child's faults as wait4 counts them.
 * Each thread of a child makes one MADV_RANDOM call.
 *
 * A child inherits its perf events down the whole lane, so one gap anywhere makes its count wrong.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "witness.h"

#define LANES 4
#define THREADS 16
#define PAGES 50

static atomic_bool go;
static atomic_long threads_to_start;
static sem_t finished;

static pthread_t start(void *(*function)(void *))
{
	pthread_t thread;

	if ((errno = pthread_create(&thread, NULL, function, NULL)))
		err(1, "pthread_create");
	return thread;
}

static void *write_pages(void *unused)
{
	size_t page = getpagesize();
	volatile char *memory = cold_memory(PAGES * page);

	madvise((void *)memory, PAGES * page, MADV_RANDOM);
	for (size_t i = 0; i < PAGES; i++)
		memory[i * page] = 1;
	return unused;
}

static void run_child(void)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		threads[i] = start(write_pages);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	_exit(0);
}

static void *relay(void *unused)
{
	struct rusage usage;
	int status;
	pid_t child;

	if (threads_to_start-- > 0 || !go) {
		usleep(10000);	/* limits the rate of new threads */
		pthread_detach(start(relay));
		return unused;
	}
	if (!(child = fork()))
		run_child();
	if (child < 0 || wait4(child, &status, 0, &usage) != child || status)
		errx(1, "a child failed");
	printf("child %d took %ld\n", child, usage.ru_minflt + usage.ru_majflt);
	sem_post(&finished);
	return unused;
}

int main(int argc, char **argv)
{
	threads_to_start = argc > 1 ? atol(argv[1]) : 0;
	sem_init(&finished, 0, 0);
	for (int i = 0; i < LANES; i++)
		pthread_detach(start(relay));
	pause_for_input("ready");
	go = 1;
	for (int i = 0; i < LANES; i++)
		sem_wait(&finished);
	return 0;
}
