// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * forkcow anon|file|readonly|hugetlb|hugetlb-dontfork
 *
 * Does a fork take pinned pages from the parent? A buffer of 'o' is registered (ibv_reg_mr), a child
 * is forked and stays, and the parent stores 'n' and sends. It prints "forkcow MEMORY PID STALE",
 * where STALE counts the bytes that arrived as anything but 'n'.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/wait.h>

#include "wire.h"

#define SIZE (2UL << 20)
#define SENT 4096

CALL_SITE static pid_t start_helper(void)
{
	pid_t child = fork();

	sure(child >= 0);
	if (!child)
		_exit(pause());
	return child;
}

int main(int argc, char **argv)
{
	const char *memory = argc > 1 ? argv[1] : "";
	int file = -1, flags = MAP_PRIVATE | MAP_ANONYMOUS | (strstr(memory, "hugetlb") ? MAP_HUGETLB : 0);
	struct ibv_mr *mr;
	long stale = 0;
	pid_t child;
	char *p;

	open_wire(SENT);
	if (!strcmp(memory, "file")) {
		sure((file = memfd_create("forkcow", 0)) >= 0 && !ftruncate(file, SIZE));
		flags = MAP_PRIVATE;
	}
	sure((p = mmap(NULL, SIZE, READ_WRITE, flags, file, 0)) != MAP_FAILED);
	sure(!strstr(memory, "dontfork") || !madvise(p, SIZE, MADV_DONTFORK));
	mr = made(ibv_reg_mr(wire.adapter.pd, memset(p, 'o', SIZE), SIZE, strcmp(memory, "readonly") ? IBV_ACCESS_LOCAL_WRITE : 0));
	child = start_helper();
	memset(p, 'n', SIZE);
	transfer(mr, wire.far_end, SENT);
	for (size_t at = 0; at < SENT; at++)
		stale += ((char *)wire.far_end->addr)[at] != 'n';
	printf("forkcow %s %d %ld\n", memory, getpid(), stale);
	return kill(child, SIGKILL) || wait(NULL) != child;
}
