// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Two threads on CPU 1 call madvise(MADV_RANDOM). One does nothing else, and the other keeps waking
 * with real-time priority, so it often finds the first preempted inside a hook. The program then
 * prints "CALLS calls" and "done", and waits for a line.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "witness.h"

#define WAKEUPS 300
#define MOST_CALLS 30000

static atomic_int calls, wakeups;
static char *memory;

static void advise(void)
{
	if (madvise(memory, 1, MADV_RANDOM))
		err(1, "madvise");
	calls++;
}

static void *interrupt(void *unused)
{
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		err(1, "sched_setscheduler");
	for (; wakeups < WAKEUPS; wakeups++) {
		usleep(1000);
		advise();
	}
	return unused;
}

int main(void)
{
	pthread_t rival;
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(1, &set);
	memory = cold_memory(1);
	if (sched_setaffinity(0, sizeof(set), &set) || pthread_create(&rival, NULL, interrupt, NULL))
		errx(1, "cannot start a thread on CPU 1");
	while (wakeups < WAKEUPS && calls < MOST_CALLS)
		advise();
	pthread_join(rival, NULL);
	printf("%d calls\n", calls);
	pause_for_input("done");
	return 0;
}
