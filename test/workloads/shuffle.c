// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * shuffle FIRST COUNT
 *
 * For each of COUNT seeds from FIRST on, a child makes random mapping, advice, fork and
 * registration calls (ibv_reg_mr) on a few pages. After each call it stamps the pages that are
 * present, and sends every registration to itself. It prints the calls, and then one line:
 *
 *	seed SEED PID STALE RENEWED UNTOUCHED
 *
 * STALE counts the registrations from which an old stamp arrived. RENEWED counts those among them
 * whose stale pages were all registered anew. UNTOUCHED counts the others that ended with a page
 * which had been mapped over and was never there to be stamped.
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "wire.h"

#define PAGES 16
#define MOST_REGISTRATIONS 3
#define CALLS 24

/* Each is a set of the arena's pages. */
struct registration {
	struct ibv_mr *mr;
	unsigned pages, stale, renewed, remapped;
};

static struct registration registrations[MOST_REGISTRATIONS];
static int stale, renewed, untouched;
static char *arena, *spare, log_text[4096];
static int files[2], segment, page_map;
static unsigned mapped = (1U << PAGES) - 1;
static size_t page;
static uint64_t stamp;

/*
 * A page that came without a fault of its own and goes without a call on its address is never
 * seen: the manual states this limit. So after the first, nothing punches holes.
 */
static bool filled_unseen;

#define each_registration(r) for (struct registration *r = registrations; r < registrations + MOST_REGISTRATIONS; r++) if (r->mr)
#define each_page(i, set) for (int i = 0; i < PAGES; i++) if ((set) >> i & 1)

static int below(int limit) { return random() % limit; }

static void log_call(const char *name, int detail, int first, int count)
{
	size_t used = strlen(log_text);

	snprintf(log_text + used, sizeof(log_text) - used, " %s/%d:%d+%d", name, detail, first, count);
}

static unsigned present_pages(void)
{
	uint64_t entries[PAGES];
	unsigned present = 0;

	sure(pread(page_map, entries, sizeof(entries), (uintptr_t)arena / page * 8) == sizeof(entries));
	each_page(i, mapped)
		present |= (entries[i] >> 63) << i;
	return present;
}

/* The witness: does the device send what the program wrote last? */
static void send_all(void)
{
	unsigned present = present_pages();

	stamp++;
	each_page(i, present)
		*(uint64_t *)(arena + i * page) = stamp;
	each_registration(r) {
		char *arrived = (char *)wire.far_end->addr - ((char *)r->mr->addr - arena);

		transfer(r->mr, wire.far_end, r->mr->length);
		each_page(i, present & r->pages)
			r->stale |= (*(uint64_t *)(arrived + i * page) != stamp) << i;
		r->remapped &= ~present;
	}
}

static void count_outcome(struct registration *r)
{
	stale += !!r->stale;
	renewed += r->stale && !(r->stale & ~r->renewed);
	untouched += !r->stale && r->remapped;
	*r = (struct registration){};
}

static void register_or_release(char *at, size_t bytes, unsigned pages)
{
	struct registration *new = &registrations[below(MOST_REGISTRATIONS)];

	if (new->mr) {
		done(ibv_dereg_mr(new->mr));
		count_outcome(new);
	} else if ((mapped & pages) == pages) {
		*new = (struct registration){ made(try_register(at, bytes)), .pages = pages };
		send_all();
		each_registration(r)
			r->renewed |= r->stale & pages;
	}
}

static void remapped(unsigned pages)
{
	mapped |= pages;
	each_registration(r)
		r->remapped |= r->pages & pages;
}

static void map_over(char *at, size_t bytes, int kind)
{
	const int flags[] = { MAP_PRIVATE | MAP_ANONYMOUS, MAP_SHARED | MAP_ANONYMOUS, MAP_SHARED, MAP_SHARED, MAP_SHARED, MAP_PRIVATE };
	/* Mostly the same place in the same file, which brings the same pages back. */
	int file = flags[kind] & MAP_ANONYMOUS ? -1 : files[!below(4)];
	off_t offset = file >= 0 && below(4) ? at - arena : 0;

	sure(mmap(at, bytes, READ_WRITE, flags[kind] | MAP_FIXED | (below(3) ? 0 : MAP_POPULATE), file, offset) == at);
}

static void advise(char *at, size_t bytes, int advice)
{
	if (advice == MADV_REMOVE && filled_unseen)
		return;
	madvise(at, bytes, advice);	/* it may be refused, in whole or in part */
	if (advice == MADV_GUARD_INSTALL)
		madvise(at, bytes, MADV_GUARD_REMOVE);
}

static void in_child(char *at, size_t bytes, int what)
{
	if (!fork()) {
		if (what)
			advise(at, bytes, what == 1 ? MADV_REMOVE : MADV_POPULATE_WRITE);
		_exit(0);
	}
	wait(NULL);
}

static void one_call(void)
{
	static const int advice[] = {
		MADV_DONTNEED, MADV_DONTNEED, MADV_FREE, MADV_REMOVE, MADV_PAGEOUT, MADV_COLD, MADV_DONTFORK, MADV_DOFORK,
		MADV_WIPEONFORK, MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_GUARD_INSTALL,
	};
	int first = below(PAGES), count = 1 + below(PAGES - first < 6 ? PAGES - first : 6), detail = 0;
	unsigned pages = ((1U << count) - 1) << first;
	char *at = arena + first * page;
	size_t bytes = count * page;
	struct iovec from = { &stamp, 8 }, to = { at, 8 };
	const char *name;

	switch (below(20)) {
	case 0 ... 2:
		name = "register", register_or_release(at, bytes, pages);
		break;
	case 3:
		name = "munmap", sure(!munmap(at, bytes));
		mapped &= ~pages;
		break;
	case 4 ... 5:
		name = "mmap", map_over(at, bytes, detail = below(6));
		remapped(pages);
		break;
	case 6:
		name = "shmat", first = detail = 2 * below(2), count = 2;
		sure(shmat(segment, arena + first * page, SHM_REMAP) != (void *)-1);
		remapped(3U << first);
		break;
	case 7:	/* One page goes away, and comes back to its own place or another. */
		name = "mremap", count = 1, detail = below(2) ? first : below(PAGES);
		if (mremap(at, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, spare) == spare) {
			sure(mremap(spare, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, arena + detail * page) != MAP_FAILED);
			mapped &= ~(1U << first);
			remapped(1U << detail);
		}
		break;
	case 8 ... 11:
		name = "madvise", advise(at, bytes, detail = advice[below(sizeof(advice) / sizeof(*advice))]);
		break;
	case 12:
		name = "punch", detail = below(3);
		if (!filled_unseen && detail)
			sure(!fallocate(files[0], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, first * page, bytes));
		else if (!filled_unseen)
			sure(!ftruncate(files[0], first * page) && !ftruncate(files[0], PAGES * page));
		break;
	case 13:
		name = "fork", in_child(at, bytes, detail = below(3));
		break;
	case 14:
		name = "mlock", mlock(at, bytes), munlock(at, bytes);
		break;
	case 15:
		name = "fill", count = 1, filled_unseen = true;
		if ((detail = below(2)))
			process_vm_writev(getpid(), &from, 1, &to, 1, 0);
		else if (mapped >> first & 1)
			(void)*(volatile char *)at;	/* this maps the pages around it too */
		break;
	default:
		name = "write";
		each_page(i, mapped & pages)
			arena[i * page] = 1;
	}
	log_call(name, detail, first, count);
	send_all();
}

static void run(unsigned seed)
{
	/* Far from where the kernel puts mappings, so that none lands in a hole, and across a page table's edge. */
	arena = (char *)(1UL << 36) - PAGES / 2 * page;
	spare = arena + 2 * PAGES * page;
	srandom(seed);
	open_wire(PAGES * page);
	sure((page_map = open("/proc/self/pagemap", O_RDONLY)) >= 0);
	for (int i = 0; i < 2; i++)
		sure((files[i] = memfd_create("shuffle", 0)) >= 0 && !ftruncate(files[i], PAGES * page));
	sure((segment = shmget(IPC_PRIVATE, 2 * page, 0600)) >= 0 && shmat(segment, NULL, 0) != (void *)-1 && !shmctl(segment, IPC_RMID, NULL));
	map_over(arena, PAGES * page, seed % 3);
	register_or_release(arena + 2 * page, 8 * page, 0xff << 2);

	for (int left = 1 + below(CALLS); left; left--)
		one_call();
	each_registration(r) {
		if (below(2))
			done(ibv_dereg_mr(r->mr));
		count_outcome(r);
	}
	printf("seed %u %d %d %d %d%s\n", seed, getpid(), stale, renewed, untouched, log_text);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(1, "usage: shuffle FIRST COUNT");
	page = getpagesize();
	setvbuf(stdout, NULL, _IOLBF, 0);
	/* The providers are loaded once, for all the children. */
	ibv_free_device_list(made(ibv_get_device_list(NULL)));
	for (int seed = atoi(argv[1]), status; seed < atoi(argv[1]) + atoi(argv[2]); seed++) {
		char name[16];

		/* The findings of processes of one name would be folded. */
		snprintf(name, sizeof(name), "seed%d", seed);
		sure(!prctl(PR_SET_NAME, name));
		if (!fork()) {
			run(seed);
			return 0;
		}
		if (wait(&status) < 0 || status)
			errx(1, "seed %d ended with status %#x", seed, status);
	}
	return 0;
}
