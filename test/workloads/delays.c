// SPDX-License-Identifier: MIT
/*
 * delays SCENARIO...
 *
 * Each scenario makes faults or calls slow in one way, until it has a few of which the thread's own
 * clocks and the kernel's counters agree that nothing else took much of their time. For each of
 * those it prints "SCENARIO ADDRESS HOLDER NANOSECONDS", where HOLDER is a thread id or 0.
 *
 * fork        a fault, while another thread forks
 * mprotect    a fault, while another thread changes the rights of its mapping
 * spin        an mprotect, while another thread forks
 * userfault   a fault that a monitor answers late
 * huge        an mlock that fills huge pages
 * huge-fault  a fault that fills one
 * io          a fault on a file in the working folder that is not in memory
 * preempted   an mlock that shares its CPU with a thread that never rests
 * work        an mlock of small pages, with nothing else going on
 * alone       2,000 faults with nothing else going on; it prints none
 * cgroup      a fault in a cgroup whose limit the page cache has used up
 * reclaim     a fault on a host whose memory the page cache has used up
 * compaction  a fault on a huge page, on a host whose free memory is in small pieces
 *
 * The last two need kernel.task_delayacct. With EMULATED set, the ranges are smaller.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/genetlink.h>
#include <linux/taskstats.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define must(condition) do { if (!(condition)) err(1, "%s", #condition); } while (0)
#define SITE __attribute__((noinline, noclone))

#define PAGE 4096L
#define MIB (1L << 20)
#define HUGE (2 * MIB)
#define WANTED 7
#define LONG_NS 300000

static const char *scenario;
static int found, schedstat;
static atomic_int other_tid;
static atomic_bool done, in_call;
static pthread_t other;
static long fill_bytes, scale;
static atomic_llong last_fork_ns;

static long long clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Reads the number after a word in a file of the kernel's, or with "" the second number. */
static long long counter(int fd, const char *word)
{
	static char text[16 << 10];
	long length = pread(fd, text, sizeof(text) - 1, 0);
	char *at;

	must(length > 0);
	text[length] = 0;
	must(at = *word ? strstr(text, word) : strchr(text, ' '));
	return atoll(at + strlen(word));
}

static long long counter_in(const char *path, const char *word)
{
	int fd = open(path, O_RDONLY);
	long long value = counter(fd, word);

	close(fd);
	return value;
}

struct cost { long long wall, running, queued, asleep, major; };

static struct cost measure(void (*action)(char *), char *address)
{
	struct rusage before, after;
	struct cost c;

	getrusage(RUSAGE_THREAD, &before);
	c.queued = -counter(schedstat, "");
	c.running = -clock_ns(CLOCK_THREAD_CPUTIME_ID);
	c.wall = -clock_ns(CLOCK_MONOTONIC);
	action(address);
	c.wall += clock_ns(CLOCK_MONOTONIC);
	c.running += clock_ns(CLOCK_THREAD_CPUTIME_ID);
	c.queued += counter(schedstat, "");
	getrusage(RUSAGE_THREAD, &after);
	/* Reading the CPU clock often has the thread preempted, outside the action. */
	if (c.queued > c.wall - c.running)
		c.queued = c.wall > c.running ? c.wall - c.running : 0;
	c.asleep = after.ru_nvcsw > before.ru_nvcsw ? c.wall - c.running - c.queued : 0;
	c.major = after.ru_majflt - before.ru_majflt;
	return c;
}

static bool mostly(struct cost c, long long part) { return c.wall > LONG_NS && part > c.wall * 3 / 4; }

static void witness(struct cost c, bool clear, void *address)
{
	if (clear) {
		printf("%s %p %d %lld\n", scenario, address, other_tid, c.wall);
		found++;
	}
}

/* No address is used twice, so that it names one fault or call. */
static char *fresh(long bytes, int advice)
{
	static uintptr_t next = 1L << 37;
	char *memory = mmap((void *)next, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_NORESERVE, -1, 0);

	must(memory != MAP_FAILED && !madvise(memory, bytes, advice));
	next += (bytes + 2 * HUGE) & -HUGE;
	return memory;
}

SITE static void write_entry(char *address) { *(volatile char *)address = 1; }
SITE static void read_entry(char *address) { (void)*(volatile char *)address; }
SITE static void protect_entry(char *address) { must(!mprotect(address, PAGE, PROT_READ)); }
SITE static void lock_pages(char *address) { must(!mlock(address, fill_bytes)); }

static void start_other(void *(*run)(void *), void *argument)
{
	must(!pthread_create(&other, NULL, run, argument));
	while (!other_tid)
		sched_yield();
}

static void stop_other(void)
{
	done = true;
	must(!pthread_join(other, NULL));
}

/* Mappings that take long to copy or to change, and little memory: every page but one is the zero page. */
#define HEAP (scale * 64 * MIB)

static char *make_heap(long spare)
{
	char *heap = fresh(HEAP + spare, MADV_NOHUGEPAGE);

	heap[0] = 1;
	must(!mprotect(heap, HEAP, PROT_READ) && !mlock(heap, HEAP) && !munlock(heap, HEAP));
	must(!mprotect(heap, HEAP, PROT_READ | PROT_WRITE));
	return heap;
}

SITE static void *start_helper(void *unused)
{
	for (other_tid = gettid(); !done; usleep(1000)) {
		long long began = clock_ns(CLOCK_MONOTONIC);

		in_call = true;
		pid_t child = fork();

		if (!child)
			_exit(0);
		in_call = false;
		last_fork_ns = clock_ns(CLOCK_MONOTONIC) - began;
		must(waitpid(child, NULL, 0) == child);
	}
	return unused;
}

#define TRIES 20000

SITE static void *change_rights(void *heap)
{
	int rights = PROT_READ | PROT_WRITE;

	for (other_tid = gettid(); !done; usleep(1000)) {
		in_call = true;
		must(!mprotect(heap, HEAP + TRIES * PAGE, rights ^= PROT_EXEC));
		in_call = false;
	}
	return NULL;
}

static void await_call(void)
{
	do
		usleep(100);
	while (!in_call);
}

static void fault_behind(void *(*holder)(void *), char *heap, char *ring)
{
	start_other(holder, heap);
	for (long i = 1; i < TRIES && found < WANTED; i++) {
		await_call();
		struct cost c = measure(write_entry, ring + i * PAGE);

		witness(c, mostly(c, c.asleep), ring + i * PAGE);
	}
	stop_other();
}

/* A fork locks the mappings in order of address, and keeps them all until it is done. */
static void behind_fork(void)
{
	char *ring = fresh(TRIES * PAGE, MADV_NOHUGEPAGE);

	ring[0] = 1;
	fault_behind(start_helper, make_heap(0), ring);
}

static void behind_mprotect(void)
{
	char *heap = make_heap(TRIES * PAGE);

	fault_behind(change_rights, heap, heap + HEAP);
}

static void spin(void)
{
	char *ring = fresh(TRIES * PAGE, MADV_NOHUGEPAGE);

	make_heap(0);
	start_other(start_helper, NULL);
	for (long i = 0; i < TRIES && found < WANTED; i++) {
		await_call();
		struct cost c = measure(protect_entry, ring + i * PAGE);

		witness(c, last_fork_ns && c.wall > last_fork_ns / 3 && mostly(c, c.wall - c.queued), ring + i * PAGE);
	}
	stop_other();
}

static void *monitor(void *fd)
{
	struct uffd_msg message;

	while (read((long)fd, &message, sizeof(message)) == sizeof(message)) {
		usleep(20000);
		must(!ioctl((long)fd, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){ .range = { message.arg.pagefault.address & -PAGE, PAGE } }));
	}
	return NULL;
}

static void userfault(void)
{
	char *ring = fresh(TRIES * PAGE, MADV_NOHUGEPAGE);
	struct uffdio_register range = { .range = { (uintptr_t)ring, TRIES * PAGE }, .mode = UFFDIO_REGISTER_MODE_MISSING };
	long fd = syscall(SYS_userfaultfd, 0);

	must(fd >= 0 && !ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	must(!ioctl(fd, UFFDIO_REGISTER, &range));
	must(!pthread_create(&other, NULL, monitor, (void *)fd));
	for (long i = 0; i < TRIES && found < WANTED; i++) {
		struct cost c = measure(read_entry, ring + i * PAGE);

		witness(c, mostly(c, c.asleep), ring + i * PAGE);
	}
}

static bool has_huge_pages(void) { return counter_in("/proc/self/smaps_rollup", "AnonHugePages:"); }

static void fill(void (*action)(char *), long bytes, int advice, bool queued)
{
	fill_bytes = bytes;
	for (int i = 0; i < 2000 && found < WANTED; i++) {
		char *memory = fresh(bytes, advice);
		struct cost c = measure(action, memory);

		witness(c, mostly(c, queued ? c.queued : c.running) && has_huge_pages() == (advice == MADV_HUGEPAGE), memory);
		must(!munmap(memory, bytes));
	}
}

static void huge(void) { fill(lock_pages, scale * HUGE, MADV_HUGEPAGE, false); }
static void huge_fault(void) { fill(write_entry, HUGE, MADV_HUGEPAGE, false); }
static void work(void) { fill(lock_pages, scale * MIB / 2, MADV_NOHUGEPAGE, false); }

static void *never_rest(void *unused)
{
	for (other_tid = gettid(); !done;)
		;
	return unused;
}

static void preempted(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	must(!sched_setaffinity(0, sizeof(one), &one));
	start_other(never_rest, NULL);
	other_tid = 0;
	must(!setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + 8));
	fill(lock_pages, 2 * MIB, MADV_NOHUGEPAGE, true);
	stop_other();
}

static void alone(void)
{
	char *ring = fresh(2000 * PAGE, MADV_NOHUGEPAGE);

	for (long i = 0; i < 2000; i++)
		write_entry(ring + i * PAGE);
	found = WANTED;
}

static int new_file(const char *name)
{
	int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);

	must(fd >= 0 && !unlink(name));
	return fd;
}

static void io(void)
{
	static char data[4 * MIB] = { 1 };
	int fd = new_file("delays.data");

	must(write(fd, data, sizeof(data)) == sizeof(data) && !fsync(fd));
	for (int i = 0; i < 2000 && found < WANTED; i++) {
		char *memory = fresh(sizeof(data), MADV_NORMAL);

		must(!posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
		must(mmap(memory, sizeof(data), PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) == memory);
		struct cost c = measure(read_entry, memory + 2 * MIB);

		witness(c, c.major && mostly(c, c.wall - c.queued), memory + 2 * MIB);
		must(!munmap(memory, sizeof(data)));
	}
}

/* Sends one attribute by generic netlink, and returns the first of a type in the answer. */
static struct nlattr *ask(int family, int command, int type, const void *value, int bytes, int wanted)
{
	static struct { struct nlmsghdr header; struct genlmsghdr generic; struct nlattr first; char rest[2048]; } message;
	static int fd;
	struct nlattr *found = &message.first;

	must(fd || (fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC)) > 0);
	message.header = (struct nlmsghdr){ NLMSG_LENGTH(GENL_HDRLEN + NLA_HDRLEN + NLA_ALIGN(bytes)), family, NLM_F_REQUEST, 0, 0 };
	message.generic.cmd = command;
	message.first = (struct nlattr){ NLA_HDRLEN + bytes, type };
	memcpy(message.rest, value, bytes);
	must(send(fd, &message, message.header.nlmsg_len, 0) > 0 && recv(fd, &message, sizeof(message), 0) > 0);
	must(message.header.nlmsg_type != NLMSG_ERROR);
	while (found->nla_type != wanted)
		found = (void *)found + (family != GENL_ID_CTRL && found->nla_type == TASKSTATS_TYPE_AGGR_PID ? NLA_HDRLEN : NLA_ALIGN(found->nla_len));
	return found;
}

/* The kernel's own account of this thread's delays. */
static struct taskstats own_delays(void)
{
	static uint16_t family;
	struct taskstats stats;
	uint32_t tid = gettid();

	if (!family)
		memcpy(&family, ask(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_NAME, TASKSTATS_GENL_NAME, sizeof(TASKSTATS_GENL_NAME), CTRL_ATTR_FAMILY_ID) + 1, 2);
	memcpy(&stats, ask(family, TASKSTATS_CMD_GET, TASKSTATS_CMD_ATTR_PID, &tid, sizeof(tid), TASKSTATS_TYPE_STATS) + 1, sizeof(stats));
	return stats;
}

static long long time_in_reclaim(void) { return own_delays().freepages_delay_total; }

/* The kernel does not time the reclaim of a cgroup. EVENTS is memory.events, or version 1's memory.failcnt. */
static long long times_at_limit(void)
{
	static int fd;
	char text[32] = "";

	must(fd || (fd = open(getenv("EVENTS"), O_RDONLY)) > 0);
	if (!strstr(getenv("EVENTS"), "failcnt"))
		return counter(fd, "\nmax ");
	must(pread(fd, text, sizeof(text) - 1, 0) > 0);
	return atoll(text);
}

/*
 * Faults until some have been stalled. Before each lap, the file CACHE fills the page cache
 * again. A page takes longer to reclaim the more views of the file map it.
 */
static void fault_under_pressure(long long (*stalled)(void), long cache_bytes, int views, long lap_bytes)
{
	int file = open(getenv("CACHE"), O_RDONLY);

	must(file >= 0 && (views == 1 || !posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM)));
	for (int lap = 0; lap < 20 && found < WANTED; lap++) {
		char *cache = fresh(views * cache_bytes, MADV_NORMAL), *ring = fresh(lap_bytes, MADV_NOHUGEPAGE);

		for (char *view = cache; view < cache + views * cache_bytes; view += cache_bytes)
			must(mmap(view, cache_bytes, PROT_READ, MAP_SHARED | MAP_POPULATE | MAP_FIXED, file, 0) == view);
		for (long long at = 0, before = stalled(), after, usual = 0; at < lap_bytes && found < WANTED; at += PAGE, before = after) {
			struct cost c = measure(write_entry, ring + at);
			bool clear = c.wall > 2 * usual && c.wall > LONG_NS / 2 && c.queued < c.wall / 8;

			after = stalled();
			/* Asking may reclaim too, but then the fault is no slower than usual. */
			if (stalled == time_in_reclaim)
				clear = clear && after - before > c.wall / 2 && after - before <= c.wall;
			witness(c, clear && usual && after > before, ring + at);
			if (after == before)
				usual = c.wall;
		}
		must(!munmap(ring, lap_bytes) && !munmap(cache, views * cache_bytes));
	}
}

static long available(void) { return counter_in("/proc/meminfo", "MemAvailable:") << 10; }

static void cgroup(void) { fault_under_pressure(times_at_limit, scale > 1 ? 4 * MIB : 8 * MIB, scale > 1 ? 64 : 1, 4 * MIB); }
static void reclaim(void) { fault_under_pressure(time_in_reclaim, (available() + 16 * MIB) & -PAGE, 1, 16 * MIB); }

/* Takes most of the free memory, and gives half of it back in small pieces. A page takes longer to move if children map it too. */
static void compaction(void)
{
	long bytes = (available() - 24 * MIB) & -HUGE;
	char *memory = fresh(bytes, MADV_NOHUGEPAGE);
	pid_t children[6];

	must(!mlock(memory, bytes) && !munlock(memory, bytes));
	for (long at = 0; at < bytes; at += 128 * PAGE)
		must(!madvise(memory + at, 64 * PAGE, MADV_DONTNEED));
	for (int i = 0; i < 6; i++)
		if (!(children[i] = fork()))
			_exit(pause());
	for (int i = 0; i < 60 && found < WANTED; i++) {
		char *page = fresh(HUGE, MADV_HUGEPAGE);
		long long before = own_delays().compact_delay_total;
		struct cost c = measure(write_entry, page);

		witness(c, (long long)own_delays().compact_delay_total - before - c.queued > c.wall * 3 / 5, page);
	}
	for (int i = 0; i < 6; i++)
		must(children[i] > 0 && !kill(children[i], SIGKILL) && waitpid(children[i], NULL, 0) > 0);
}

static const struct { const char *name; void (*run)(void); } scenarios[] = {
	{ "fork", behind_fork }, { "mprotect", behind_mprotect }, { "spin", spin }, { "userfault", userfault },
	{ "huge", huge }, { "huge-fault", huge_fault }, { "io", io }, { "preempted", preempted }, { "work", work },
	{ "alone", alone }, { "cgroup", cgroup }, { "reclaim", reclaim }, { "compaction", compaction },
};

static int run(const char *name)
{
	scenario = name;
	scale = getenv("EMULATED") ? 1 : 8;
	must(!prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0) && (schedstat = open("/proc/thread-self/schedstat", O_RDONLY)) >= 0);
	printf("pid %s %d\n", name, getpid());
	for (size_t i = 0; i < sizeof(scenarios) / sizeof(*scenarios); i++)
		if (!strcmp(scenarios[i].name, name))
			scenarios[i].run();
	if (found < WANTED)
		errx(1, "%s: only %d clear cases", name, found);
	return 0;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		pid_t child = fork();
		int status;

		if (!child)
			return run(argv[i]);
		if (waitpid(child, &status, 0) != child || status)
			return 1;
	}
	return 0;
}
