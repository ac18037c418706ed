// SPDX-License-Identifier: MIT
/*
 * announced VARIANT
 *
 * Announces a populated CQ and a send queue of 64 pages, and does to the latter what the variant
 * says. Whoever then writes to each of its pages prints "faults N", as getrusage counted them.
 *
 * plain      the process that announced the ring writes it
 * populated  the same, and the ring is populated
 * daemon     it forks and exits, and the child writes the ring
 * clonevm    a process that shares its address space writes the ring
 * fixed      the ring is populated and announced, and fresh pages are mapped over it
 * devx       the ring is announced as DEVX memory
 * died       the process dies of SIGSEGV before it writes anything
 * stubborn   it ignores SIGTERM, prints "ready", and writes the ring after a line of input or its end
 * grown      a DONTFORK registration grows in place by mremap, and a child reads the new part;
 *            prints "child_signal N"
 *
 * More ways for the ring to come to whoever writes it:
 *
 * vfork      the child of a vfork
 * outlived   a process that shares the address space, once the one that announced the ring has ended
 * lent       such a process announces the ring and ends
 * pair       such a process, after "ready" and a line of input
 * renamed    a child withdraws the ring and announces it as a receive queue
 * onto       mremap moves fresh pages onto the populated ring
 * emptied    mremap takes its pages away with MREMAP_DONTUNMAP
 * moved      mremap moves it
 * remapped   it is unmapped, and then mapped at the same address
 * patched    the same, a page at a time
 *
 * Memory that is no longer the ring when it is written:
 *
 * withdrawn  a child withdraws it
 * reused     it is unmapped, and the kernel gives its addresses to other memory
 * dontfork   the same in a child from which MADV_DONTFORK has kept it
 * withheld   such a child dies on it; prints "child_signal N"
 * spawner    there are 1,000 more buffers, and 50 children that only exec
 *
 * locked     the ring is locked and PROT_NONE; prints the faults of the mprotect that makes it writable
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"

#define PAGES 64

#define must(condition) do { if (!(condition)) err(1, "%s", #condition); } while (0)

static long page_size, ring_bytes;
static char *ring;
static struct qtrace_slot *slot;

static long thread_faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

static char *map(void *address, long bytes, int flags)
{
	char *memory = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	must(memory != MAP_FAILED);
	return memory;
}

static void announce_ring(int kind, int flags)
{
	ring = map(NULL, ring_bytes, flags);
	must(slot = qtrace_announce(ring, ring_bytes, kind, QTRACE_OBJECT_QP, 17, "tx", 0));
}

__attribute__((noipa)) static long write_pages(volatile char *memory, long pages)
{
	long before = thread_faults();

	for (long i = 0; i < pages; i++)
		memory[i * page_size] = 1;
	return thread_faults() - before;
}

static int write_ring(void *unused)
{
	(void)unused;
	write_pages(ring, 0);	/* so that its own code and stack are paged in */
	dprintf(STDOUT_FILENO, "faults %ld\n", write_pages(ring, PAGES));
	return 0;
}

static void plain(void)
{
	announce_ring(QTRACE_SQ, 0);
	write_ring(NULL);
}

static void populated(void)
{
	announce_ring(QTRACE_SQ, MAP_POPULATE);
	write_ring(NULL);
}

static void as_daemon(void)
{
	announce_ring(QTRACE_SQ, 0);
	must(!daemon(1, 1));
	write_ring(NULL);
}

static void clonevm(void)
{
	char *stack = map(NULL, ring_bytes, MAP_POPULATE);

	announce_ring(QTRACE_SQ, 0);
	must(clone(write_ring, stack + ring_bytes, CLONE_VM | SIGCHLD, NULL) > 0 && wait(NULL) > 0);
}

static void fixed(void)
{
	announce_ring(QTRACE_SQ, MAP_POPULATE);
	map(ring, ring_bytes, MAP_FIXED);
	write_ring(NULL);
}

static void devx(void)
{
	announce_ring(QTRACE_DEVX, 0);
	write_ring(NULL);
}

static void died(void)
{
	announce_ring(QTRACE_SQ, 0);
	raise(SIGSEGV);
}

static void stubborn(void)
{
	announce_ring(QTRACE_SQ, 0);
	signal(SIGTERM, SIG_IGN);
	dprintf(STDOUT_FILENO, "ready\n");
	getchar();
	write_ring(NULL);
}

static void grown(void)
{
	const long half = ring_bytes / 2;
	int status;

	ring = map(NULL, ring_bytes, 0);
	must(!munmap(ring + half, half) && !madvise(ring, half, MADV_DONTFORK));
	must(qtrace_announce(ring, half, QTRACE_MR, QTRACE_OBJECT_MR, 1, NULL, 0));
	must(mremap(ring, half, ring_bytes, 0) == ring);
	if (!fork())
		_exit(((volatile char *)ring)[ring_bytes - page_size]);
	must(wait(&status) > 0);
	printf("child_signal %d\n", WIFSIGNALED(status) ? WTERMSIG(status) : 0);
}

static void in_child(void (*work)(void))
{
	int status;

	if (!fork()) {
		work();
		_exit(0);
	}
	must(wait(&status) > 0);
	if (WIFSIGNALED(status))
		printf("child_signal %d\n", WTERMSIG(status));
}

static void share_with(int (*work)(void *), void *argument)
{
	must(clone(work, map(NULL, ring_bytes, MAP_POPULATE) + ring_bytes, CLONE_VM | SIGCHLD, argument) > 0);
}

static void by_vfork(void)
{
	announce_ring(QTRACE_SQ, 0);
	if (!vfork())
		_exit(write_ring(NULL));
}

static int write_as_orphan(void *parent)
{
	while (getppid() == (long)parent)
		sched_yield();
	return write_ring(NULL);
}

static void outlived(void)
{
	announce_ring(QTRACE_SQ, 0);
	share_with(write_as_orphan, (void *)(long)getpid());
}

static int announce_for_other(void *unused)
{
	(void)unused;
	announce_ring(QTRACE_SQ, 0);
	return 0;
}

static void lent(void)
{
	share_with(announce_for_other, NULL);
	must(wait(NULL) > 0);
	write_ring(NULL);
}

static int write_when_told(void *unused)
{
	dprintf(STDOUT_FILENO, "ready\n");
	getchar();
	return write_ring(unused);
}

static void pair(void)
{
	announce_ring(QTRACE_SQ, 0);
	share_with(write_when_told, NULL);
	must(wait(NULL) > 0);
}

static void withdraw_and_write(void)
{
	qtrace_withdraw(slot);
	write_ring(NULL);
}

static void rename_and_write(void)
{
	qtrace_withdraw(slot);
	must(qtrace_announce(ring, ring_bytes, QTRACE_RQ, QTRACE_OBJECT_QP, 18, "rx", 0));
	write_ring(NULL);
}

static void withdrawn(void)
{
	announce_ring(QTRACE_SQ, 0);
	in_child(withdraw_and_write);
}

static void renamed(void)
{
	announce_ring(QTRACE_SQ, 0);
	in_child(rename_and_write);
}

static char *move(char *from, char *to, int flags)
{
	must(mremap(from, ring_bytes, ring_bytes, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) == to);
	return to;
}

static void onto(void)
{
	announce_ring(QTRACE_SQ, MAP_POPULATE);
	move(map(NULL, ring_bytes, 0), ring, 0);
	write_ring(NULL);
}

static void emptied(void)
{
	announce_ring(QTRACE_SQ, MAP_POPULATE);
	move(ring, map(NULL, ring_bytes, 0), MREMAP_DONTUNMAP);
	write_ring(NULL);
}

static void moved(void)
{
	announce_ring(QTRACE_SQ, 0);
	ring = move(ring, map(NULL, 1L << 30, MAP_NORESERVE), 0);
	write_ring(NULL);
}

static void map_again(long step)
{
	announce_ring(QTRACE_SQ, MAP_POPULATE);
	for (long at = 0; at < ring_bytes; at += step) {
		must(!munmap(ring + at, step));
		map(ring + at, step, MAP_FIXED);
	}
	write_ring(NULL);
}

static void remapped(void) { map_again(ring_bytes); }

static void patched(void) { map_again(page_size); }

static void fill_hole_and_write(void)
{
	must(map(NULL, ring_bytes, 0) == ring);
	write_ring(NULL);
}

static void reused(void)
{
	announce_ring(QTRACE_SQ, 0);
	must(!munmap(ring, ring_bytes));
	fill_hole_and_write();
}

static void keep_from(void (*child)(void))
{
	announce_ring(QTRACE_SQ, 0);
	must(!madvise(ring, ring_bytes, MADV_DONTFORK));
	in_child(child);
}

static void write_only(void) { write_ring(NULL); }

static void dontfork(void) { keep_from(fill_hole_and_write); }

static void withheld(void) { keep_from(write_only); }

static void exec_true(void) { execlp("true", "true", (char *)NULL); }

static void spawner(void)
{
	char *pool = map(NULL, 1000 * page_size, MAP_POPULATE);

	for (int i = 0; i < 1000; i++)
		must(qtrace_announce(pool + i * page_size, page_size, QTRACE_SQ, QTRACE_OBJECT_QP, i, NULL, 0));
	for (int i = 0; i < 50; i++)
		in_child(exec_true);
}

static void locked(void)
{
	long before;

	announce_ring(QTRACE_SQ, 0);
	must(!mprotect(ring, ring_bytes, PROT_NONE));
	mlock(ring, ring_bytes);	/* it fails to populate, and leaves the range locked */
	before = thread_faults();
	must(!mprotect(ring, ring_bytes, PROT_READ | PROT_WRITE));
	printf("faults %ld\n", thread_faults() - before);
}

static const struct { const char *name; void (*run)(void); } variants[] = {
	{ "plain", plain }, { "populated", populated }, { "daemon", as_daemon }, { "clonevm", clonevm },
	{ "fixed", fixed }, { "devx", devx }, { "died", died }, { "stubborn", stubborn }, { "grown", grown },
	{ "vfork", by_vfork }, { "outlived", outlived }, { "lent", lent }, { "pair", pair }, { "renamed", renamed },
	{ "onto", onto }, { "emptied", emptied }, { "moved", moved }, { "remapped", remapped }, { "patched", patched },
	{ "withdrawn", withdrawn }, { "reused", reused }, { "dontfork", dontfork }, { "withheld", withheld },
	{ "spawner", spawner }, { "locked", locked },
};

int main(int argc, char **argv)
{
	page_size = sysconf(_SC_PAGESIZE);
	ring_bytes = PAGES * page_size;
	must(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) && !setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
	for (size_t i = 0; argc == 2 && i < sizeof(variants) / sizeof(*variants); i++)
		if (!strcmp(argv[1], variants[i].name)) {
			must(qtrace_announce(map(NULL, page_size, MAP_POPULATE), page_size, QTRACE_CQ, QTRACE_OBJECT_CQ, 1, NULL, 0));
			variants[i].run();
			return 0;
		}
	errx(2, "usage: announced VARIANT");
}
