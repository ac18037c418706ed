// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * forkpins VARIANT
 *
 * Each variant ends with the line "forkpins VARIANT PID RESULT". These register 20 MiB on rxe0 and
 * fork, and RESULT is the bytes of it that the child finds in memory:
 *
 * wiped       the memory is WIPEONFORK
 * wiped-wait  the same, but it prints "ready" and waits for a line before the fork
 * wiped-moved it became so before mremap moved and grew it
 * kept        KEEPONFORK has undone the advice
 * remapped    the advice went with an earlier mapping
 *
 * These need RDMAV_FORK_SAFE and an rdma-core that heeds it:
 *
 * huge-segment  registers part of a huge page from shmat; RESULT is 1 if that is refused
 * counted       ends one of two overlapping registrations, and of two bare ranges; RESULT is the child's signal
 * short         gives ibv_dofork_range too short a length; RESULT is the child's signal
 */
#define _GNU_SOURCE
#include <sys/shm.h>
#include <sys/wait.h>

#include "wire.h"

#define SIZE (20UL << 20)
#define PAGE 4096UL

int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

static char *map(char *at, size_t bytes)
{
	sure((at = mmap(at, bytes, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0)) != MAP_FAILED);
	return at;
}

static int child_status(void)
{
	int status;

	sure(wait(&status) > 0);
	return status;
}

CALL_SITE static long copied_by_fork(char *memory)
{
	static unsigned char present[SIZE / PAGE];
	size_t pages = 0;

	if (fork())
		return (long)WEXITSTATUS(child_status()) << 20;
	sure(!mincore(memory, SIZE, present));
	for (size_t i = 0; i < sizeof(present); i++)
		pages += present[i] & 1;
	_exit(pages * PAGE >> 20);
}

static long fork_after_advice(const char *variant)
{
	size_t bytes = strcmp(variant, "wiped-moved") ? SIZE : PAGE;
	char *memory = map(NULL, bytes);

	sure(!madvise(memory, bytes, MADV_WIPEONFORK));
	if (bytes < SIZE)
		sure((memory = mremap(memory, bytes, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map(NULL, SIZE))) != MAP_FAILED);
	if (!strcmp(variant, "kept"))
		sure(!madvise(memory, SIZE, MADV_KEEPONFORK));
	if (!strcmp(variant, "remapped"))
		map(memory, SIZE);
	sure(try_register(memory, SIZE));
	if (!strcmp(variant, "wiped-wait")) {
		dprintf(STDOUT_FILENO, "ready\n");
		getchar();
	}
	return copied_by_fork(memory);
}

CALL_SITE static long huge_segment(void)
{
	int segment = shmget(IPC_PRIVATE, 2 << 20, SHM_HUGETLB | 0600);
	char *memory;

	sure(segment >= 0 && (memory = shmat(segment, NULL, 0)) != (void *)-1 && !shmctl(segment, IPC_RMID, NULL));
	return !try_register(memory, PAGE);
}

static long signal_of_child_reading(volatile char *address)
{
	if (!fork())
		_exit(*address);
	return WTERMSIG(child_status());
}

static long counted(void)
{
	char *memory = map(NULL, 64 * PAGE), *overlapping = memory + 16 * PAGE, *nested = memory + 32 * PAGE;
	struct ibv_mr *first = made(try_register(memory, 8 * PAGE));

	sure(try_register(memory + 4 * PAGE, 4 * PAGE) && !ibv_dereg_mr(first));
	sure(!ibv_dontfork_range(overlapping, 8 * PAGE) && !ibv_dontfork_range(overlapping + 4 * PAGE, 8 * PAGE));
	sure(!ibv_dontfork_range(nested, 8 * PAGE) && !ibv_dontfork_range(nested + 2 * PAGE, 2 * PAGE));
	sure(!ibv_dofork_range(overlapping, 8 * PAGE) && !ibv_dofork_range(nested, 8 * PAGE));
	return signal_of_child_reading(memory);
}

CALL_SITE static long short_dofork(void)
{
	char *memory = map(NULL, 8 * PAGE);

	sure(!ibv_dontfork_range(memory, 8 * PAGE) && !ibv_dofork_range(memory, 2 * PAGE));
	return signal_of_child_reading(memory + 2 * PAGE);
}

int main(int argc, char **argv)
{
	long result;

	if (argc != 2)
		errx(2, "usage: forkpins VARIANT");
	wire.adapter = open_adapter("rxe0");
	if (!strcmp(argv[1], "huge-segment"))
		result = huge_segment();
	else if (!strcmp(argv[1], "counted"))
		result = counted();
	else if (!strcmp(argv[1], "short"))
		result = short_dofork();
	else
		result = fork_after_advice(argv[1]);
	printf("forkpins %s %d %ld\n", argv[1], getpid(), result);
	return 0;
}
