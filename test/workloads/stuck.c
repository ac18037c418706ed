// SPDX-License-Identifier: MIT
/*
 * stuck VARIANT
 *
 * A thread writes to an announced ring whose page a userfaultfd monitor must supply. The monitor
 * prints "waiting TID" when the fault reaches it. Unless the variant says otherwise, it never answers,
 * and after a second and a half prints "waited_ns N" and ends the process.
 *
 * exit       by _exit
 * killed     by SIGKILL
 * watchdog   by a signal to the thread, whose handler calls _exit
 * ticking    as exit, while a timer's handler interrupts the fault every 10 ms
 * syscall    as exit, and it is read(2) that writes to the ring
 * hang       it waits for a line of input, and then answers
 * late       it answers
 * late-tick  it answers, and the timer runs
 * rescued    the thread's signal handler supplies the page
 * jumped     a handler jumps out of the fault at once, and the thread then sleeps
 * efault     read(2) fails on the ring at once, and the thread then sleeps
 * segv       the ring is PROT_NONE, so the process dies at once
 * elsewhere  as exit, on memory that is no buffer
 * verb       as exit after three seconds, and it is ibv_poll_cq on rxe0 that writes to such memory
 *
 * build: -pthread
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>

#include "../../include/qtrace.h"
#include "queues.h"

#define must(condition) do { if (!(condition)) err(1, "%s", #condition); } while (0)

static const char *variant;
static char *ring;
static long ring_bytes;
static int faults_fd;
static pthread_t writer;
static sigjmp_buf escape;

static bool is(const char *name) { return !strcmp(variant, name); }

static long long clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void let_time_pass(void)
{
	struct timespec left = { is("verb") ? 3 : 1, is("verb") ? 0 : 500000000 };

	while (nanosleep(&left, &left))
		;
}

static void supply_page(void)
{
	static char zeros[1 << 16] __attribute__((aligned(1 << 16)));

	must(!ioctl(faults_fd, UFFDIO_COPY, &(struct uffdio_copy){ .dst = (uintptr_t)ring, .src = (uintptr_t)zeros, .len = ring_bytes }));
}

static void on_signal(int signal)
{
	if (signal == SIGALRM)
		return;
	if (is("watchdog"))
		_exit(0);
	if (is("jumped"))
		siglongjmp(escape, 1);
	supply_page();
}

static void *monitor(void *unused)
{
	struct uffd_msg message;
	long long began;
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	must(read(faults_fd, &message, sizeof(message)) == sizeof(message));
	began = clock_ns();
	dprintf(STDOUT_FILENO, "waiting %u\n", message.arg.pagefault.feat.ptid);
	if (is("ticking") || is("late-tick"))
		must(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 10000 }, { 0, 10000 } }, NULL));
	if (is("hang"))
		getchar();
	else if (!is("jumped"))
		let_time_pass();
	dprintf(STDOUT_FILENO, "waited_ns %lld\n", clock_ns() - began);
	if (is("hang") || is("late") || is("late-tick"))
		supply_page();
	else if (is("watchdog") || is("rescued") || is("jumped"))
		pthread_kill(writer, SIGUSR1);
	else if (is("killed"))
		kill(getpid(), SIGKILL);
	else
		_exit(0);
	return unused;
}

__attribute__((noipa)) static void post_entry(void) { *(volatile char *)ring = 1; }

__attribute__((noipa)) static bool receive_entry(void) { return read(open("/dev/zero", O_RDONLY), ring, 8) == 8; }

__attribute__((noipa)) static void progress(struct ibv_cq *cq)
{
	while (!ibv_poll_cq(cq, 1, (struct ibv_wc *)ring))
		;
}

/* A request that is posted to a QP in the error state completes at once. */
static void complete_into_ring(void)
{
	struct adapter adapter = open_adapter("rxe0");
	struct ibv_cq *cq = made(ibv_create_cq(adapter.context, 16, NULL, NULL, 0));
	struct ibv_qp *qp = looped_qp(qp_attributes(adapter.pd, cq, 4));
	struct ibv_recv_wr request = { .sg_list = &adapter.message, .num_sge = 1 }, *bad;

	done(ibv_post_recv(qp, &request, &bad));
	move_qp(qp, &(struct ibv_qp_attr){ 0 }, IBV_QPS_ERR, 0);
	progress(cq);
}

int main(int argc, char **argv)
{
	bool refused;
	pthread_t thread;

	if (argc != 2)
		errx(2, "usage: stuck VARIANT");
	variant = argv[1];
	refused = is("segv") || is("efault");
	ring_bytes = sysconf(_SC_PAGESIZE);
	ring = mmap(NULL, ring_bytes, refused ? PROT_NONE : PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	must(ring != MAP_FAILED && !setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
	must(qtrace_announce(is("elsewhere") || is("verb") ? (void *)&writer : ring, 8, QTRACE_SQ, QTRACE_OBJECT_QP, 17, "tx", 0));
	if (!refused) {
		must((faults_fd = syscall(SYS_userfaultfd, 0)) >= 0);
		must(!ioctl(faults_fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API, .features = UFFD_FEATURE_THREAD_ID }));
		must(!ioctl(faults_fd, UFFDIO_REGISTER,
			    &(struct uffdio_register){ .range = { (uintptr_t)ring, ring_bytes }, .mode = UFFDIO_REGISTER_MODE_MISSING }));
		writer = pthread_self();
		signal(SIGALRM, on_signal);
		signal(SIGUSR1, on_signal);
		done(pthread_create(&thread, NULL, monitor, NULL));
	}
	if (is("verb"))
		complete_into_ring();
	else if (is("syscall") || is("efault"))
		must(receive_entry() != refused);
	else if (!is("jumped") || !sigsetjmp(escape, 1))
		post_entry();
	if (is("jumped") || is("efault"))
		let_time_pass();
	return 0;
}
