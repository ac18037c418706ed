// SPDX-License-Identifier: MIT
/*
 * ringwriter [-n NAME] [-p PAGES] [-w] [-i] [-c RANK]
 *
 * Announces a send queue and writes to each of its pages, then prints the faults that getrusage
 * counted meanwhile. -w populates the ring first. With -i it prints "ready" and writes as many
 * further pages as each line of its input says.
 *
 * Built by mpicc with -DWITH_MPI it is one rank of a job, and only rank -c is left cold.
 */
#define _GNU_SOURCE
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "../../include/qtrace.h"

static long page_size, written;

static long minor_faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt;
}

__attribute__((noipa)) static void post_entries(volatile char *ring, long pages)
{
	while (pages-- > 0)
		ring[written++ * page_size] = 1;
}

__attribute__((noipa)) static void send_batch(char *ring, long pages)
{
	long before = minor_faults();

	post_entries(ring, pages);
	printf("faults %ld\n", minor_faults() - before);
}

int main(int argc, char **argv)
{
	const char *name = "tx";
	bool warm = false, interactive = false;
	long pages = 64, batch;
	int option, cold_rank = -1;
	char *ring;

	while ((option = getopt(argc, argv, "n:p:wic:")) != -1)
		switch (option) {
		case 'n': name = optarg; break;
		case 'p': pages = atol(optarg); break;
		case 'w': warm = true; break;
		case 'i': interactive = true; break;
		case 'c': cold_rank = atoi(optarg); break;
		default: return 2;
		}
#ifdef WITH_MPI
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	warm = rank != cold_rank;
#else
	if (cold_rank >= 0)
		errx(2, "-c needs MPI");
#endif
	setvbuf(stdout, NULL, _IOLBF, 0);
	page_size = sysconf(_SC_PAGESIZE);
	ring = mmap(NULL, pages * page_size, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | (warm ? MAP_POPULATE : 0), -1, 0);
	if (ring == MAP_FAILED)
		err(1, "mmap");
	madvise(ring, pages * page_size, MADV_NOHUGEPAGE);
	if (!qtrace_announce(ring, pages * page_size, QTRACE_SQ, QTRACE_OBJECT_QP, 17, name, 0))
		err(1, "announce");
	post_entries(ring, 0);	/* so that its own code is paged in */

	if (interactive) {
		puts("ready");
		while (scanf("%ld", &batch) == 1 && written + batch <= pages)
			send_batch(ring, batch);
	} else {
		send_batch(ring, pages);
	}
#ifdef WITH_MPI
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
#endif
	return 0;
}
