// SPDX-License-Identifier: MIT
/*
 * Announces a ring that it never touches, and starts 100 programs. The ring is so large that the
 * kernel loads many of them at addresses that lie inside it.
 */
#define _GNU_SOURCE
#include <err.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../include/qtrace.h"

int main(void)
{
	const size_t bytes = 16UL << 40;
	void *ring = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	char *arguments[] = { "true", NULL };
	pid_t child;

	if (ring == MAP_FAILED || !qtrace_announce(ring, bytes, QTRACE_SQ, QTRACE_OBJECT_QP, 1, "tx", 0))
		err(1, "ring");
	for (int i = 0; i < 100; i++)
		if ((errno = posix_spawnp(&child, "true", NULL, NULL, arguments, environ)) || waitpid(child, NULL, 0) < 0)
			err(1, "true");
	return 0;
}
