// SPDX-License-Identifier: MIT
/*
 * warmed ROUNDS
 *
 * Checks its own memory while `qtrace attach --warm` or `run --warm` warms it, and ends with status 1
 * at the first wrong byte or error. Each round forks, which makes every ring cold, and lasts until a ring
 * that this process never writes has been warmed. All the while:
 *
 * - one thread rewrites, drops and checks the pages of an announced ring;
 * - another creates queues on rxe0 and hns_0, sends from and into new registrations, checks what
 *   arrives, and destroys them again.
 *
 * Each round allows them only so much, or a tracer in an emulator would never catch up.
 *
 * build: -pthread
 */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>

#include "../../include/qtrace.h"
#include "queues.h"

#define must(condition) do { if (!(condition)) err(1, "%s", #condition); } while (0)
#define PAGES 32
#define MESSAGES 8

static long page;
static atomic_bool stopping;
static atomic_long rounds, checks, messages, queues;

/* Generation 0 is a page of zeros. */
static uint64_t word_of(uint64_t generation, long index) { return generation * (0x9e3779b97f4a7c15 + 2 * index); }

static void write_page(void *start, uint64_t generation)
{
	for (long i = 0; i < page / 8; i++)
		((volatile uint64_t *)start)[i] = word_of(generation, i);
}

static void check_page(void *start, uint64_t generation, const char *what)
{
	for (long i = 0; i < page / 8; i++)
		if (((volatile uint64_t *)start)[i] != word_of(generation, i))
			errx(1, "word %ld of a page of %s is wrong", i, what);
}

static char *new_ring(const char *name)
{
	char *ring = cold_memory(PAGES * page);

	madvise(ring, PAGES * page, MADV_NOHUGEPAGE);
	must(qtrace_announce(ring, PAGES * page, QTRACE_SQ, QTRACE_OBJECT_NONE, 0, name, 0));
	return ring;
}

static void *churn_ring(void *ring)
{
	uint64_t generations[PAGES] = {}, next = 1;
	long drops = 0;

	for (unsigned seed = 1; !stopping; checks++) {
		int i = rand_r(&seed) % PAGES, choice = rand_r(&seed) % 16;
		char *start = (char *)ring + i * page;

		check_page(start, generations[i], "the busy ring");
		if (choice == 0 && drops < 4 * rounds && ++drops)
			must(!madvise(start, page, MADV_DONTNEED) && !(generations[i] = 0));
		else if (choice < 8)
			write_page(start, generations[i] = next++);
		else if (choice < 12)
			usleep(5000);
	}
	return NULL;
}

static void complete(struct ibv_cq *cq)
{
	struct ibv_wc completion;
	int got;

	while (!(got = ibv_poll_cq(cq, 1, &completion)))
		usleep(100);
	if (got < 0 || completion.status != IBV_WC_SUCCESS)
		errx(1, "a request failed: %s", got < 0 ? "poll" : ibv_wc_status_str(completion.status));
}

/* The source is pinned without write access and written only later, so a page that warming had replaced would send zeros. */
static void send_messages(struct ibv_qp *qp)
{
	char *source = cold_memory(MESSAGES * page), *sink = cold_memory(page);
	struct ibv_mr *from = made(ibv_reg_mr(qp->pd, source, MESSAGES * page, 0));
	struct ibv_mr *to = made(ibv_reg_mr(qp->pd, sink, page, IBV_ACCESS_LOCAL_WRITE));

	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_sge out = { (uintptr_t)source + i * page, page, from->lkey }, in = { (uintptr_t)sink, page, to->lkey };
		struct ibv_send_wr send = send_request(&out, 1, IBV_SEND_SIGNALED), *bad_send;
		struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *bad_receive;
		uint64_t generation = ++messages;

		check_page(source + i * page, 0, "a new registration");
		write_page(source + i * page, generation);
		done(ibv_post_recv(qp, &receive, &bad_receive));
		done(ibv_post_send(qp, &send, &bad_send));
		complete(qp->send_cq);
		complete(qp->send_cq);
		check_page(sink, generation, "a message");
	}
	done(ibv_dereg_mr(from) ?: ibv_dereg_mr(to));
	must(!munmap(source, MESSAGES * page) && !munmap(sink, page));
}

static void *churn_queues(void *unused)
{
	struct adapter adapters[] = { open_adapter("rxe0"), open_adapter("hns_0") };

	for (; !stopping; queues++) {
		struct adapter *adapter = &adapters[queues % 2];
		struct ibv_cq *cq = made(ibv_create_cq(adapter->context, 256, NULL, NULL, 0));
		struct ibv_qp *qp = looped_qp(qp_attributes(adapter->pd, cq, 256));

		if (adapter == adapters)
			send_messages(qp);
		while (queues >= rounds && !stopping)
			usleep(5000);
		done(ibv_destroy_qp(qp) ?: ibv_destroy_cq(cq));
	}
	return unused;
}

/* While a child lives, a page is this process's alone only once a write fault has copied it. */
static bool is_warm(int pagemap, char *ring)
{
	const uint64_t present_and_exclusive = 1ULL << 63 | 1ULL << 56;
	uint64_t entries[PAGES];

	must(pread(pagemap, entries, sizeof(entries), (uintptr_t)ring / page * 8) == sizeof(entries));
	for (int i = 0; i < PAGES; i++)
		if ((entries[i] & present_and_exclusive) != present_and_exclusive)
			return false;
	return true;
}

int main(int argc, char **argv)
{
	int pagemap = open("/proc/self/pagemap", O_RDONLY);
	long wanted = argc > 1 ? atol(argv[1]) : 1;
	pthread_t threads[2];
	char *still;

	page = getpagesize();
	still = new_ring("still");
	for (int i = 0; i < PAGES; i++)
		write_page(still + i * page, i + 1);
	done(pthread_create(&threads[0], NULL, churn_ring, new_ring("busy")));
	done(pthread_create(&threads[1], NULL, churn_queues, NULL));
	for (; rounds < wanted || queues < 4; rounds++) {
		pid_t child = fork();

		must(child >= 0);
		if (!child)
			_exit(pause());
		do
			for (int i = 0; i < PAGES; i++)
				check_page(still + i * page, i + 1, "the still ring");
		while (!is_warm(pagemap, still) && !usleep(5000));
		must(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
	}
	stopping = true;
	done(pthread_join(threads[0], NULL) ?: pthread_join(threads[1], NULL));
	printf("%ld rounds, %ld checks, %ld messages, %ld queues\n", rounds, checks, messages, queues);
	return 0;
}
