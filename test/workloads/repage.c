// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * repage ROUTE [wait|wait-after] [large]
 *
 * Registers a buffer that holds 'o', disturbs its pages by one route, fills it with 'n' and sends
 * it with the old key (ibv_post_send). The last line is "repage ROUTE PID ADDRESS STALE", where
 * STALE counts the bytes that arrived as anything but 'n'.
 *
 * With "wait" it prints "ready" and waits for a line before it disturbs the pages, and with
 * "wait-after" once it has sent them. "large" registers 272 MiB, of which it uses the end.
 */
#define _GNU_SOURCE
#include <malloc.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/shm.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "wire.h"

#define SIZE (256UL << 10)
#define LARGE (272UL << 20)
#define MSEAL 462

static const char *route;
static size_t before;	/* the registered bytes ahead of the buffer */
static int file, segment;
static char fresh[SIZE];

/* Whether the route is among some words. */
static bool is(const char *words)
{
	size_t length = strlen(route);

	for (const char *at = words; (at = strstr(at, route)); at += length)
		if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' '))
			return true;
	return false;
}

static int new_file(char fill)
{
	int fd = memfd_create("repage", 0);

	sure(fd >= 0 && pwrite(fd, memset(fresh, fill, SIZE), SIZE, before) == SIZE);
	return fd;
}

static char *map(char *at, size_t bytes, int flags, int fd, size_t offset)
{
	char *memory = mmap(at, bytes, READ_WRITE, flags | (at ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0), fd, offset);

	sure(memory != MAP_FAILED);
	return memory;
}

static char *attach_new(char *at, int flags)
{
	sure((segment = shmget(IPC_PRIVATE, SIZE, 0600)) >= 0 && (at = shmat(segment, at, flags)) != (void *)-1);
	/* The second attachment keeps the segment until the process ends. */
	sure(shmat(segment, NULL, 0) != (void *)-1 && !shmctl(segment, IPC_RMID, NULL));
	return at;
}

static char *allocate(void)
{
	if (is("shmdt reattach"))
		return attach_new(NULL, 0);
	if (is("realloc"))
		return mallopt(M_MMAP_THRESHOLD, SIZE / 2), malloc(SIZE);
	if (is("receive"))
		return sbrk(SIZE);
	if (is("remove remove-alias remove-child punch punch-fill truncate nextfile samefile samefile-unread shared-dontneed"))
		return map(NULL, before + SIZE, MAP_SHARED, file = new_file('o'), 0) + before;
	return map(NULL, before + SIZE, MAP_PRIVATE, -1, 0) + before;
}

static char *move(char *from, char *to)
{
	sure(mremap(from, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
	return to;
}

CALL_SITE static void disturb(char *p)
{
	char *spare = map(NULL, SIZE, MAP_PRIVATE, -1, 0);
	static void *volatile moved;

	if (is("shmremap")) {
		attach_new(p, SHM_REMAP);
	} else if (is("shmdt")) {
		sure(!shmdt(p) && attach_new(p, 0));
	} else if (is("reattach")) {
		sure(!shmdt(p) && shmat(segment, p, 0) == p);
	} else if (is("realloc")) {
		uintptr_t was = (uintptr_t)p;

		sure((moved = realloc(p, 256 * SIZE)) && (uintptr_t)(moved = malloc(SIZE)) == was);
	} else if (is("moveonto")) {
		move(memset(spare, 'n', SIZE), p);
	} else if (is("moveback")) {
		move(move(p, spare), p);
	} else if (is("remove")) {
		sure(!madvise(p, SIZE, MADV_REMOVE));
	} else if (is("remove-alias")) {
		sure(!madvise(map(NULL, SIZE, MAP_SHARED, file, before), SIZE, MADV_REMOVE));
	} else if (is("remove-child")) {
		if (!fork())
			_exit(madvise(p, SIZE, MADV_REMOVE));
		wait(NULL);
	} else if (is("punch punch-fill")) {
		sure(!fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, before, SIZE));
	} else if (is("truncate")) {
		sure(!ftruncate(file, before) && !ftruncate(file, before + SIZE));
	} else if (is("nextfile samefile samefile-unread")) {
		sure(!munmap(p, SIZE) && map(p, SIZE, MAP_SHARED, is("nextfile") ? new_file('n') : file, before));
	} else if (is("readinto masked lazy")) {
		sure(!munmap(p, SIZE) && map(p, SIZE, MAP_PRIVATE, -1, 0));
	} else if (is("receive")) {
		sure(sbrk(-SIZE) == p + SIZE && sbrk(SIZE) == p);
	} else if (is("fill fill-exit fill-killed fill-unmap shared-dontneed")) {
		sure(!madvise(p, SIZE, MADV_DONTNEED));
	} else if (is("guard")) {
		sure(!madvise(p, SIZE, MADV_GUARD_INSTALL) && !madvise(p, SIZE, MADV_GUARD_REMOVE));
	} else if (is("sealed")) {
		sure(!syscall(MSEAL, p, SIZE, 0) && munmap(p, SIZE) && errno == EPERM);
	} else if (!is("none")) {
		errx(1, "no route %s", route);
	}
}

CALL_SITE static void refill(char *p)
{
	struct iovec from = { memset(fresh, 'n', SIZE), SIZE }, to = { p, SIZE };

	if (is("readinto"))
		sure(pread(new_file('n'), p, SIZE, 0) == SIZE);
	else if (is("samefile-unread"))
		sure(pwrite(file, fresh, SIZE, before) == SIZE);
	else if (strstr(route, "fill"))	/* as O_DIRECT does, with no fault on the CPU */
		sure(process_vm_writev(getpid(), &from, 1, &to, 1, 0) == SIZE);
	else if (!is("moveonto nextfile receive"))
		memset(p, 'n', SIZE);
}

static long bytes_other_than(const char *p, char expected)
{
	long count = 0;

	for (size_t at = 0; at < SIZE; at++)
		count += p[at] != expected;
	return count;
}

int main(int argc, char **argv)
{
	const char *waits = "";
	struct ibv_mr *mr, buffer;
	char *p;

	if (argc < 2)
		errx(1, "usage: repage ROUTE [wait|wait-after] [large]");
	route = argv[1];
	for (int i = 2; i < argc; i++)
		if (!strcmp(argv[i], "large"))
			before = LARGE - SIZE;
		else
			waits = argv[i];
	setvbuf(stdout, NULL, _IONBF, 0);
	open_wire(SIZE);
	p = memset(allocate(), 'o', SIZE);
	mr = made(try_register(p - before, before + SIZE));
	if (!strcmp(waits, "wait"))
		pause_for_input("ready");

	disturb(p);
	refill(p);
	if (is("masked"))
		made(try_register(p + SIZE - 64, 64));
	if (is("lazy")) {
		done(ibv_dereg_mr(mr));
		mr = made(try_register(p, SIZE));
	}
	buffer = (struct ibv_mr){ .addr = p, .lkey = mr->lkey };
	if (is("receive")) {
		memset(wire.far_end->addr, 'n', SIZE);
		transfer(wire.far_end, &buffer, SIZE);
	} else {
		transfer(&buffer, wire.far_end, SIZE);
	}
	printf("repage %s %d %lx %ld\n", route, getpid(), (uintptr_t)p - before, bytes_other_than(is("receive") ? p : wire.far_end->addr, 'n'));

	if (!strcmp(waits, "wait-after"))
		pause_for_input("ready");
	if (is("fill-killed"))
		raise(SIGTERM);
	if (is("fill-unmap"))
		sure(!munmap(p, SIZE));
	return is("fill-exit") ? 0 : ibv_dereg_mr(mr);
}
