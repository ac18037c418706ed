// SPDX-License-Identifier: MIT
/*
 * coldring [as PID | without-writev COMMAND...]
 *
 * Announces rings in many kinds of memory, and says what has become of their pages by its own
 * pagemap and getrusage. It reads lines of "TAG COMMAND" and answers "NUMBER #TAG", as strain does.
 *
 * ring TYPE PAGES  makes a ring, named after its type, and answers with its index. See new_ring
 * present RING     pages in the page table
 * await RING       waits until every page is there and this process's alone
 * timed TYPE PAGES is ring and then await; timed-fork RING is fork and then await
 * delay            nanoseconds from the announcement or the fork to the end of the last await
 * lap RING         writes each page back as it is; answers with the faults
 * post RING        writes an entry of 64 bytes in each slot; answers with the faults, and times each
 * p99, worst       nanoseconds, of the last post
 * wrong RING       bytes that differ from what it put there
 * drop RING        MADV_DONTNEED
 * protect RING     makes it read-only and then writable again
 * free RING        withdraws and unmaps it
 * fork, reap       starts a child that waits; ends that child
 * woken            1 if the userfaultfd monitor has a message
 * jam              holds the mmap lock until the process whose id it answers with is killed
 *
 * A pinned ring is registered on $DEVICE, or on rxe0.
 * With "as PID" it does all that in a child with that id. "without-writev" runs a command for
 * which process_vm_writev fails with $ERRNO.
 *
 * build: -pthread
 */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/fuse.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"
#include "queues.h"

#define must(condition) do { if (!(condition)) err(1, "%s", #condition); } while (0)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define WRITABLE (PROT_READ | PROT_WRITE)
#define HUGE_BYTES (2L << 20)
#define ENTRY_BYTES 64
#define MAX_RINGS 1024	/* at once */

static struct ring {
	unsigned char *start;
	long pages, filled;	/* the first so many pages hold the pattern, and the rest zeros */
	struct qtrace_slot *slot;
} rings[MAX_RINGS];
static int ring_count, monitor = -1, server_news[2];
static long page, since, delay, posts, post_ns[1 << 16];
static pid_t child, server;
static void *jammed;

static long clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static unsigned char pattern(long at) { return 1 + at % 251; }

static unsigned char *map(void *address, long bytes, int protection, int flags, int fd)
{
	void *memory = mmap(address, bytes, protection, flags, fd, 0);

	must(memory != MAP_FAILED);
	return memory;
}

static void reply(int fuse, uint64_t unique, int error, void *body, size_t bytes)
{
	struct fuse_out_header header = { sizeof(header) + bytes, error, unique };

	must(writev(fuse, (struct iovec[]){ { &header, sizeof(header) }, { body, bytes } }, 2) > 0);
}

/* A file system with one file, whose reads are never answered. */
static void serve_files(int fuse)
{
	static union { struct fuse_in_header header; char bytes[1 << 17]; } in;
	struct fuse_attr file = { .ino = 2, .size = 1 << 20, .mode = S_IFREG | 0600, .nlink = 1 };

	while (read(fuse, &in, sizeof(in)) > 0) {
		uint64_t id = in.header.unique;

		switch (in.header.opcode) {
		case FUSE_INIT: reply(fuse, id, 0, &(struct fuse_init_out){ .major = 7, .minor = 31, .max_write = 4096 }, sizeof(struct fuse_init_out)); break;
		case FUSE_LOOKUP: reply(fuse, id, 0, &(struct fuse_entry_out){ .nodeid = 2, .entry_valid = 3600, .attr_valid = 3600, .attr = file }, sizeof(struct fuse_entry_out)); break;
		case FUSE_OPEN: reply(fuse, id, 0, &(struct fuse_open_out){}, sizeof(struct fuse_open_out)); break;
		case FUSE_READ: must(write(server_news[1], "r", 1) == 1); break;
		case FUSE_FORGET: case FUSE_INTERRUPT: break;
		default: reply(fuse, id, -ENOSYS, NULL, 0);
		}
	}
	_exit(0);
}

/* The mount is in a namespace of this process's own. */
static int open_slow_file(void)
{
	char options[64];
	int fuse;

	must((fuse = open("/dev/fuse", O_RDWR)) >= 0 && !pipe(server_news));
	if (!(server = fork())) {
		char byte;

		prctl(PR_SET_PDEATHSIG, SIGKILL);
		must(read(server_news[0], &byte, 1) == 1);
		serve_files(fuse);
	}
	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0", fuse);
	must(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	must(!mkdir("slow", 0700) && !mount("slow", "slow", "fuse", 0, options));
	must(!close(fuse) && write(server_news[1], "m", 1) == 1);
	must((fuse = open("slow/file", O_RDONLY)) >= 0);
	return fuse;
}

/* A fault lets go of the mmap lock while it waits for a file, but not one through /proc/self/mem. */
static void *read_in(void *address)
{
	char byte;

	return pread(open("/proc/self/mem", O_RDONLY), &byte, 1, (uintptr_t)address) == 1 ? address : NULL;
}

static void watch_by_userfaultfd(struct ring *r, int mode)
{
	if (monitor < 0) {
		must((monitor = syscall(SYS_userfaultfd, O_NONBLOCK)) >= 0);
		must(!ioctl(monitor, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	}
	must(!ioctl(monitor, UFFDIO_REGISTER, &(struct uffdio_register){ { (uintptr_t)r->start, r->pages * page }, mode }));
}

static void map_file(struct ring *r, const char *name, int flags)
{
	int fd = open(name, O_RDWR | O_CREAT, 0600);

	must(fd >= 0 && !ftruncate(fd, r->pages * page) && !fsync(fd));
	map(r->start, r->pages * page, WRITABLE, flags | MAP_FIXED, fd);
}

/* A perf event's buffer is memory of the kernel's, as a device's is. */
static void map_device(struct ring *r)
{
	struct perf_event_attr attr = { .size = sizeof(attr), .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY };

	map(r->start, r->pages * page, WRITABLE, MAP_SHARED | MAP_FIXED, syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0));
}

static void fill(struct ring *r, long pages)
{
	for (long at = 0; at < pages * page; at++)
		r->start[at] = pattern(at);
	r->filled = pages;
}

static int new_ring(const char *type, long pages)
{
#define IS(name) (!strcmp(type, name))
	int index = ring_count++ % MAX_RINGS;
	struct ring *r = &rings[index];
	long bytes = pages * page;
	uintptr_t room = (uintptr_t)map(NULL, bytes + 3 * HUGE_BYTES, PROT_NONE, PRIVATE, -1);

	*r = (struct ring){ (unsigned char *)((room + HUGE_BYTES) & -HUGE_BYTES), pages };
	map(r->start, bytes, WRITABLE, PRIVATE | MAP_FIXED | (IS("populated") ? MAP_POPULATE : 0), -1);
	madvise(r->start, bytes, MADV_NOHUGEPAGE);
	if (IS("mixed")) {	/* a third written, a third only read, and a third untouched */
		fill(r, pages / 3);
		for (long i = r->filled; i < 2 * r->filled; i++)
			must(!*(volatile unsigned char *)(r->start + i * page));
	} else if (IS("full") || IS("pinned")) {
		fill(r, pages);
		if (IS("pinned"))
			made(ibv_reg_mr(open_adapter(getenv("DEVICE") ?: "rxe0").pd, r->start, bytes, IBV_ACCESS_LOCAL_WRITE));
	} else if (IS("huge")) {	/* the start of a transparent huge page */
		must(!madvise(map(r->start, HUGE_BYTES, WRITABLE, PRIVATE | MAP_FIXED, -1), HUGE_BYTES, MADV_HUGEPAGE));
	} else if (IS("hugetlb")) {
		map(r->start, bytes, WRITABLE, PRIVATE | MAP_FIXED | MAP_HUGETLB, -1);
	} else if (IS("shared-file") || IS("private-file")) {
		map_file(r, type, IS("shared-file") ? MAP_SHARED : MAP_PRIVATE);
	} else if (IS("slow-file")) {
		map(r->start, bytes, WRITABLE, MAP_PRIVATE | MAP_FIXED, open_slow_file());
	} else if (IS("shared-memory")) {
		map(r->start, bytes, WRITABLE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1);
	} else if (IS("device")) {
		map_device(r);
	} else if (IS("userfault") || IS("userfault-wp")) {
		watch_by_userfaultfd(r, IS("userfault") ? UFFDIO_REGISTER_MODE_MISSING : UFFDIO_REGISTER_MODE_WP);
	} else if (IS("read-only")) {
		must(!mprotect(r->start, bytes, PROT_READ));
	} else if (IS("holed")) {
		must(!munmap(r->start + page, page));
	} else if (!IS("plain") && !IS("populated") && !IS("mr")) {
		errx(2, "no type %s", type);
	}
	since = clock_ns();
	must(r->slot = qtrace_announce(r->start, bytes, IS("mr") ? QTRACE_MR : QTRACE_SQ, QTRACE_OBJECT_NONE, index, type, 0));
	return index;
}

static long pages_with(struct ring *r, uint64_t bits)
{
	static uint64_t entries[1 << 16];
	static int pagemap;
	long count = 0;

	must(pagemap || (pagemap = open("/proc/self/pagemap", O_RDONLY)) > 0);
	must(r->pages <= 1 << 16 && pread(pagemap, entries, 8 * r->pages, (uintptr_t)r->start / page * 8) == 8 * r->pages);
	for (long i = 0; i < r->pages; i++)
		count += (entries[i] & bits) == bits;
	return count;
}

static int by_value(const void *a, const void *b) { return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b); }

static long post(struct ring *r)
{
	long faults;

	must((posts = r->pages * page / ENTRY_BYTES) <= 1 << 16);
	memset(post_ns, 1, sizeof(post_ns));
	open_window();
	for (long i = 0; i < posts; i++) {
		long began = clock_ns();

		memset(r->start + i * ENTRY_BYTES, 1, ENTRY_BYTES);
		post_ns[i] = clock_ns() - began;
	}
	faults = close_window("-", "", "", 0);
	qsort(post_ns, posts, sizeof(long), by_value);
	return faults;
}

static long on_ring(const char *command, struct ring *r)
{
	const uint64_t present = 1ULL << 63, exclusive = 1ULL << 56;
	long bytes = r->pages * page, count = 0;

	if (!strcmp(command, "present"))
		return pages_with(r, present);
	if (!strcmp(command, "post"))
		return post(r);
	if (!strcmp(command, "await")) {
		while (pages_with(r, present | exclusive) < r->pages)
			usleep(20);
		return delay = clock_ns() - since;
	}
	if (!strcmp(command, "lap")) {
		warm_up();
		open_window();
		for (long at = 0; at < bytes; at += page)
			*(volatile unsigned char *)(r->start + at) = at < r->filled * page ? pattern(at) : 0;
		return close_window("-", "", "", 0);
	}
	if (!strcmp(command, "wrong")) {
		for (long at = 0; at < bytes; at++)
			count += r->start[at] != (at < r->filled * page ? pattern(at) : 0);
		return count;
	}
	if (!strcmp(command, "drop"))
		return madvise(r->start, bytes, MADV_DONTNEED);
	if (!strcmp(command, "protect"))
		return mprotect(r->start, bytes, PROT_READ) || mprotect(r->start, bytes, WRITABLE);
	if (!strcmp(command, "free"))
		return qtrace_withdraw(r->slot), munmap(r->start, bytes);
	errx(2, "no command %s", command);
}

static long on_process(const char *command)
{
	pthread_t reader;
	char byte;

	if (!strcmp(command, "fork")) {
		since = clock_ns();
		if (!(child = fork()))
			_exit(prctl(PR_SET_PDEATHSIG, SIGKILL) || pause());
		return child;
	}
	if (!strcmp(command, "reap"))
		return kill(child, SIGKILL) || waitpid(child, NULL, 0) != child;
	if (!strcmp(command, "delay"))
		return delay;
	if (!strcmp(command, "woken"))
		return poll(&(struct pollfd){ monitor, POLLIN }, 1, 0);
	if (!strcmp(command, "p99") || !strcmp(command, "worst"))
		return post_ns[*command == 'w' ? posts - 1 : (99 * posts - 1) / 100];
	if (strcmp(command, "jam"))
		errx(2, "no command %s", command);
	done(pthread_create(&reader, NULL, read_in, jammed = map(NULL, page, PROT_READ, MAP_PRIVATE, open_slow_file())));
	must(read(server_news[0], &byte, 1) == 1);
	return server;
}

static void run_without_writev(char **command)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | atoi(getenv("ERRNO"))),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	must(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, filter }));
	execvp(*command, command);
	err(127, "%s", *command);
}

static void continue_as(pid_t pid)
{
	struct clone_args args = { .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1 };
	long result = syscall(SYS_clone3, &args, sizeof(args));

	must(result >= 0);
	if (result)
		exit(wait(NULL) < 0);
}

int main(int argc, char **argv)
{
	char line[128], command[32], word[32];
	long tag, number;

	if (argc > 2 && !strcmp(argv[1], "without-writev"))
		run_without_writev(argv + 2);
	if (argc > 2)
		continue_as(atoi(argv[2]));
	page = getpagesize();
	warm_up();
	dprintf(STDOUT_FILENO, "%d #0\n", getpid());
	while (fgets(line, sizeof(line), stdin)) {
		int words = sscanf(line, "%ld %31s %31s %ld", &tag, command, word, &number);

		must(words >= 2);
		if (!strcmp(command, "timed"))
			on_ring("await", &rings[number = new_ring(word, number)]);
		else if (!strcmp(command, "timed-fork"))
			number = on_process("fork"), on_ring("await", &rings[atoi(word)]);
		else
			number = words == 4 ? new_ring(word, number) : words == 3 ? on_ring(command, &rings[atoi(word)]) : on_process(command);
		must(write(STDOUT_FILENO, line, snprintf(line, sizeof(line), "%ld #%ld\n", number, tag)) > 0);
		/* This waits for the fault, and keeps every reader of the mappings out meanwhile. */
		if (!strcmp(command, "jam"))
			munmap(jammed, page);
	}
	if (server)
		kill(server, SIGKILL);
	return 0;
}
