// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * pitfalls PITFALL [fixed] [wait]
 *
 * Has one common bug with RDMA memory, or with "fixed" does the same work in the way that
 * qtrace advises. With "wait" it prints "ready" and waits for a line before the bug shows.
 *
 * The last line is its result: "pitfall NAME PID ADDRESS OUTCOME". ADDRESS is that of the
 * buffer at fault, and OUTCOME is what the program itself saw happen.
 *
 * build: -lmlx5
 */
#define _GNU_SOURCE
#include <infiniband/mlx5dv.h>
#include <malloc.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <sys/wait.h>

#include "queues.h"

#define MIB (1UL << 20)
#define NOBODY 65534

/* Tests look for the names of these functions as call sites, so the compiler must keep their frames. */
#define CALL_SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define INLINE static inline __attribute__((always_inline))

static struct adapter adapter;
static bool fixed, waits;
static size_t page;
static void *at_fault;

INLINE struct ibv_mr *try_register(void *memory, size_t bytes)
{
	return ibv_reg_mr(adapter.pd, at_fault = memory, bytes, IBV_ACCESS_LOCAL_WRITE);
}

INLINE struct ibv_mr *registered(void *memory, size_t bytes) { return made(try_register(memory, bytes)); }

static char *own_pages(size_t bytes) { return memset(made(aligned_alloc(page, bytes)), 1, bytes); }

static void wait_for_tracer(void)
{
	if (waits)
		pause_for_input("ready");
}

static const char *fate(pid_t child)
{
	int status;

	if (child < 0 || waitpid(child, &status, 0) != child)
		err(1, "no child");
	return WIFSIGNALED(status) ? "child-died" : WEXITSTATUS(status) ? "child-caught" : "fine";
}

/* Has a child run a statement. */
#define in_child(statement) ({ pid_t child_ = fork(); if (!child_) { statement; _exit(0); } fate(child_); })
#define touch(address) ((void)*(volatile char *)(address))

static const char *spawn_true(void)
{
	pid_t child;

	done(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){ "true", NULL }, environ));
	return fate(child);
}

/* Returns data that lies, unless fixed, in the page of a small registration. */
INLINE char *neighbour_of_registration(void)
{
	char *neighbour, *message;

	do {
		neighbour = made(malloc(1000));
		message = made(malloc(1000));
	} while ((uintptr_t)neighbour / page != ((uintptr_t)message + 1000) / page);
	if (fixed)
		registered(own_pages(page), page);
	else
		registered(message, 1000);
	wait_for_tracer();
	return neighbour;
}

CALL_SITE static const char *spill(void)
{
	char *neighbour = neighbour_of_registration();

	return in_child(touch(neighbour));
}

static void give_up(int signal) { _exit(signal); }

CALL_SITE static const char *spill_handled(void)
{
	char *neighbour = neighbour_of_registration();

	return in_child(signal(SIGSEGV, give_up); touch(neighbour));
}

/* The child maps the hole, and then dies of a bug of its own. */
CALL_SITE static const char *spill_remapped(void)
{
	char *neighbour = neighbour_of_registration();
	void *hole = neighbour - (uintptr_t)neighbour % page;

	return in_child(mmap(hole, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
			touch(neighbour); *(volatile char *)neighbour = 1);
}

/* A QP that sends to itself. */
static struct { struct ibv_comp_channel *channel; struct ibv_cq *cq; struct ibv_qp *qp; } loop;

static void open_loop(void)
{
	loop.channel = made(ibv_create_comp_channel(adapter.context));
	loop.cq = made(ibv_create_cq(adapter.context, 16, NULL, loop.channel, 0));
	loop.qp = looped_qp(qp_attributes(adapter.pd, loop.cq, 4));
}

static void post_byte(char *byte, uint32_t lkey)
{
	struct ibv_sge from = { (uintptr_t)byte, 1, lkey };
	struct ibv_recv_wr receive = { .sg_list = &adapter.message, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = send_request(&from, 1, 0), *bad_send;

	done(ibv_post_recv(loop.qp, &receive, &bad_receive));
	done(ibv_post_send(loop.qp, &send, &bad_send));
}

INLINE char received_byte(struct ibv_wc *completion)
{
	while (!ibv_poll_cq(loop.cq, 1, completion))
		usleep(1000);
	if (completion->status)
		errx(1, "%s", ibv_wc_status_str(completion->status));
	return *(char *)adapter.message.addr;
}

/* Registers a block, has drop() give its pages up and hand it out again, and sends what it writes there. */
INLINE const char *send_after(char *block, bool noticed, char *(*drop)(char *))
{
	struct ibv_mr *mr = registered(memset(block, 'o', MIB), MIB);
	struct ibv_wc completion;

	wait_for_tracer();
	if (fixed)
		done(ibv_dereg_mr(mr));
	if (drop(block) != block)
		errx(1, "the address did not come back");
	memset(block, 'n', MIB);
	if (fixed || noticed)
		mr = registered(block, MIB);
	post_byte(block + MIB / 2, mr->lkey);
	return received_byte(&completion) == 'n' ? "fine" : "sent-old-data";
}

CALL_SITE static char *free_by_munmap(char *block) { return free(block), malloc(MIB); }
CALL_SITE static char *free_by_trim(char *block) { return free(block), malloc(MIB); }
CALL_SITE static char *purge(char *block) { return madvise(block, MIB, MADV_DONTNEED), block; }
CALL_SITE static char *purge_noticed(char *block) { return madvise(block, MIB, MADV_DONTNEED), block; }
CALL_SITE static char *purge_lazily(char *block) { return madvise(block, MIB, MADV_FREE), block; }

CALL_SITE static const char *stale_munmap(void)
{
	open_loop();
	mallopt(M_MMAP_THRESHOLD, MIB / 2);
	return send_after(malloc(MIB), false, free_by_munmap);
}

CALL_SITE static const char *stale_trim(void)
{
	char *room_below, *block;

	open_loop();
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	/* The block must stay at the top of the heap, whatever libibverbs allocates. */
	room_below = made(malloc(MIB / 16));
	made(malloc(MIB / 16));
	block = malloc(MIB);
	free(room_below);
	return send_after(block, false, free_by_trim);
}

CALL_SITE static const char *stale_purge(void) { return open_loop(), send_after(cold_memory(MIB), false, purge); }
CALL_SITE static const char *cache_noticed(void) { return open_loop(), send_after(cold_memory(MIB), true, purge_noticed); }
CALL_SITE static const char *lazy_purge(void) { return open_loop(), send_after(cold_memory(MIB), false, purge_lazily); }

/* A cache keeps the registration of memory that is gone. */
CALL_SITE static const char *cache_idle(void)
{
	char *block = cold_memory(MIB);
	struct ibv_mr *mr = registered(block, MIB);

	munmap(block, MIB);
	done(ibv_dereg_mr(mr));
	return "fine";
}

static struct mlx5dv_cq mlx5_cq(struct ibv_cq *cq)
{
	struct mlx5dv_cq ring = {};

	done(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { cq, &ring } }, MLX5DV_OBJ_CQ));
	at_fault = ring.buf;
	return ring;
}

CALL_SITE static const char *stale_queue(void)
{
	struct ibv_cq *cq = made(ibv_create_cq(adapter.context, 255, NULL, NULL, 0));
	volatile char *ring = mlx5_cq(cq).buf, owner = ring[63];

	if (fixed)
		return ibv_destroy_cq(cq) ? "refused" : "fine";
	madvise((void *)ring, page, MADV_DONTNEED);
	return ring[63] == owner ? "fine" : "ring-wiped";
}

CALL_SITE static const char *many_registrations(void)
{
	size_t count = atol(first_line("/proc/sys/vm/max_map_count")) / 2;
	char *pool = cold_memory(2 * count * page);

	if (fixed)
		return registered(pool, 2 * count * page), "fine";
	/* It stops short of the limit for a tracer that comes late. */
	for (size_t i = 0; i < count; i++) {
		if (i == count - count / 10)
			wait_for_tracer();
		if (!try_register(pool + 2 * i * page, page))
			return at_fault = pool, "refused";
	}
	return "fine";
}

CALL_SITE static const char *part_of_huge_page(void)
{
	char *huge = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);

	if (huge == MAP_FAILED)
		err(1, "mmap of a huge page");
	if (fixed)
		registered(huge, 2 * MIB);
	wait_for_tracer();
	return fixed || try_register(huge, page) ? "fine" : "refused";
}

/* Gives a block that the program kept from children back to malloc, and has a child use what comes there next. */
INLINE const char *recycle(char *block)
{
	uintptr_t inside = (uintptr_t)block + 8 * page;
	char *next;

	if (fixed)
		madvise(block, 16 * page, MADV_DOFORK);
	free(block);
	do
		next = memset(made(malloc(page)), 1, page);
	while (inside - (uintptr_t)next >= 2 * page);
	wait_for_tracer();
	return in_child(touch(next));
}

INLINE char *protected_block(void)
{
	char *block = own_pages(16 * page);

	made(malloc(16 * page));	/* so that free does not trim the heap */
	madvise(block, 16 * page, MADV_DONTFORK);
	return block;
}

CALL_SITE static const char *leak_on_release(void)
{
	char *block = protected_block();

	done(ibv_dereg_mr(registered(block, 16 * page)));
	return recycle(block);
}

CALL_SITE static const char *leak_on_error(void)
{
	char *block = protected_block();

	mprotect(block, 16 * page, PROT_READ);
	if (try_register(block, 16 * page))
		errx(1, "read-only memory was registered for writing");
	mprotect(block, 16 * page, PROT_READ | PROT_WRITE);
	return recycle(block);
}

CALL_SITE static const char *child_polls(void)
{
	struct ibv_cq *cq = made(ibv_create_cq(adapter.context, 255, NULL, NULL, 0));
	struct ibv_wc completion;

	mlx5_cq(cq);
	return fixed ? spawn_true() : in_child(ibv_poll_cq(cq, 1, &completion));
}

CALL_SITE static const char *child_polls_rxe(void)
{
	struct ibv_cq *cq = made(ibv_create_cq(adapter.context, 255, NULL, NULL, 0));
	struct ibv_wc completion;

	return in_child(ibv_poll_cq(cq, 1, &completion));
}

CALL_SITE static const char *child_rings_doorbell(void)
{
	char *record = at_fault = mlx5_cq(made(ibv_create_cq(adapter.context, 255, NULL, NULL, 0))).dbrec, copy = *record;

	return in_child(touch(fixed ? &copy : record));
}

CALL_SITE static const char *fork_with_pins(void)
{
	struct ibv_wc *completions = (struct ibv_wc *)own_pages(page);
	struct ibv_cq *signalled;
	const char *outcome;
	void *unused;

	open_loop();
	registered(cold_memory(256 * MIB), 256 * MIB);
	post_byte((char *)adapter.message.addr, adapter.message.lkey);
	received_byte(completions);
	/* The event says that the completion is there, so that the first poll after the fork gets it. */
	done(ibv_req_notify_cq(loop.cq, 0));
	post_byte((char *)adapter.message.addr, adapter.message.lkey);
	done(ibv_get_cq_event(loop.channel, &signalled, &unused));
	ibv_ack_cq_events(signalled, 1);
	outcome = fixed ? spawn_true() : in_child();
	open_window();
	received_byte(completions);
	return close_window("poll_cq", adapter.name, "cq", 0) ? "faulted-in-poll" : outcome;
}

CALL_SITE static const char *fork_without_pins(void)
{
	char *kept = cold_memory(32 * MIB), *shared = mmap(NULL, 32 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	madvise(kept, 32 * MIB, MADV_DONTFORK);
	registered(kept, 32 * MIB);
	registered(shared, 32 * MIB);
	return in_child();
}

CALL_SITE static const char *memlock_limit(void)
{
	struct rlimit limit = { fixed ? RLIM_INFINITY : MIB / 2, RLIM_INFINITY };

	if (setrlimit(RLIMIT_MEMLOCK, &limit) || setuid(NOBODY))
		err(1, "cannot give up CAP_IPC_LOCK");
	return try_register(cold_memory(MIB), MIB) ? "fine" : "refused";
}

CALL_SITE static const char *shell_out(void)
{
	FILE *pipe;

	registered(own_pages(32 * MIB), 32 * MIB);
	pipe = made(popen("echo y", "r"));
	return !system("true") && fgetc(pipe) == 'y' && !pclose(pipe) ? "fine" : "child-died";
}

#define PITFALL(function, device) { #function, function, device }

static const struct { const char *name, *(*run)(void), *device; } pitfalls[] = {
	PITFALL(spill, "rxe0"), PITFALL(spill_handled, "rxe0"), PITFALL(spill_remapped, "rxe0"),
	PITFALL(stale_munmap, "rxe0"), PITFALL(stale_trim, "rxe0"), PITFALL(stale_purge, "rxe0"), PITFALL(stale_queue, "mlx5_0"),
	PITFALL(cache_noticed, "rxe0"), PITFALL(cache_idle, "rxe0"), PITFALL(lazy_purge, "rxe0"),
	PITFALL(many_registrations, "rxe0"), PITFALL(part_of_huge_page, "rxe0"),
	PITFALL(leak_on_release, "rxe0"), PITFALL(leak_on_error, "rxe0"),
	PITFALL(child_polls, "mlx5_0"), PITFALL(child_polls_rxe, "rxe0"), PITFALL(child_rings_doorbell, "mlx5_0"),
	PITFALL(fork_with_pins, "rxe0"), PITFALL(fork_without_pins, "rxe0"),
	PITFALL(memlock_limit, "rxe0"), PITFALL(shell_out, "rxe0"),
};

int main(int argc, char **argv)
{
	page = getpagesize();
	setvbuf(stdout, NULL, _IONBF, 0);
	witness_start();
	for (int i = 2; i < argc; i++) {
		fixed |= !strcmp(argv[i], "fixed");
		waits |= !strcmp(argv[i], "wait");
	}
	for (size_t i = 0; argc > 1 && i < sizeof(pitfalls) / sizeof(*pitfalls); i++) {
		const char *outcome;

		if (strcmp(argv[1], pitfalls[i].name))
			continue;
		adapter = open_adapter(pitfalls[i].device);
		outcome = pitfalls[i].run();
		printf("pitfall %s %d %lx %s\n", argv[1], getpid(), (uintptr_t)at_fault, outcome);
		return 0;
	}
	errx(2, "usage: pitfalls PITFALL [fixed] [wait]");
}
