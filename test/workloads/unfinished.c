// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * unfinished killed|waits
 *
 * Registers a page that a userfaultfd monitor never supplies, which waits from Linux 6.3 on. Once
 * the call waits, "killed" raises SIGKILL. "waits" prints "ready" and reads a line before the
 * call, prints "waiting" during it, and exits at the next line.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "queues.h"

static bool waits;

static void *monitor(void *faults)
{
	struct uffd_msg message;

	made(read(*(int *)faults, &message, sizeof(message)) > 0);
	if (!waits)
		raise(SIGKILL);
	pause_for_input("waiting");
	_exit(0);
}

int main(int argc, char **argv)
{
	struct adapter adapter = open_adapter("rxe0");
	int faults = syscall(SYS_userfaultfd, O_CLOEXEC);
	size_t bytes = getpagesize();
	char *page = cold_memory(bytes);
	pthread_t thread;

	waits = argc > 1 && !strcmp(argv[1], "waits");
	if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }) ||
	    ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){ .range = { (uintptr_t)page, bytes }, .mode = UFFDIO_REGISTER_MODE_MISSING }))
		err(1, "userfaultfd");
	done(pthread_create(&thread, NULL, monitor, &faults));
	if (waits)
		pause_for_input("ready");
	ibv_reg_mr(adapter.pd, page, bytes, IBV_ACCESS_LOCAL_WRITE);
	err(1, "the registration returned");
}
