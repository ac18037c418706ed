// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * mpiswap
 *
 * Two ranks swap messages of up to 1 MiB, from buffers that are allocated and freed each time, and
 * check what arrives.
 *
 * build: -I/usr/include/x86_64-linux-gnu/mpi -lmpi
 */
#include <err.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

/* Tests look for the name of this function as a call site, so the compiler must keep it. */
__attribute__((noipa)) static void swap_messages(int rank, int bytes)
{
	char *sent = malloc(bytes), *received = calloc(1, bytes);

	memset(sent, 1 + rank, bytes);
	MPI_Sendrecv(sent, bytes, MPI_BYTE, !rank, 0, received, bytes, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (received[0] != 1 + !rank || received[bytes - 1] != 1 + !rank)
		errx(1, "a message of %d bytes is wrong", bytes);
	free(sent);
	free(received);
}

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int round = 0; round < 4; round++)
		for (int bytes = 16; bytes <= 1 << 20; bytes *= 16)
			swap_messages(rank, bytes);
	MPI_Finalize();
	return 0;
}
