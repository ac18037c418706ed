// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A library for LD_PRELOAD. Just before a program destroys an RDMA object, and when it exits, this
 * appends what "rdma res" shows of the program to the file "resources". Every object of even a
 * short-lived client is thus listed at least once. RESLOG_SKIP names a type that the kernel cannot list.
 *
 * build: -shared -fPIC
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void list(char *type)
{
	char pid[16], *args[] = { "rdma", "res", "show", type, "pid", pid, NULL }, *no_variables[] = { NULL };
	posix_spawn_file_actions_t actions;
	pid_t child;
	int status;

	if (!strcmp(type, getenv("RESLOG_SKIP") ?: ""))
		return;
	snprintf(pid, sizeof(pid), "%d", getpid());
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "resources", O_WRONLY | O_CREAT | O_APPEND, 0644);
	if (posix_spawnp(&child, args[0], &actions, NULL, args, no_variables) || waitpid(child, &status, 0) != child || status)
		errx(1, "rdma res show %s failed", type);
	posix_spawn_file_actions_destroy(&actions);
}

/* By name, because programs such as UCX load libibverbs outside the global scope. */
static int destroy(const char *function, void *object)
{
	int (*real)(void *) = dlvsym(dlopen("libibverbs.so.1", RTLD_LAZY), function, "IBVERBS_1.1");

	return real(object);
}

#define LIST_BEFORE(function, type) \
	int function(void *object) { list(type); return destroy(#function, object); }

LIST_BEFORE(ibv_destroy_cq, "cq")
LIST_BEFORE(ibv_destroy_qp, "qp")
LIST_BEFORE(ibv_destroy_srq, "srq")
LIST_BEFORE(ibv_dereg_mr, "mr")

__attribute__((destructor)) static void list_the_rest(void)
{
	list("cq");
	list("qp");
	list("srq");
	list("mr");
}
