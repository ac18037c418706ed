/*
 * Allocates and frees a ring with the calls that a provider makes. For each line
 * "PATH BYTES ROUNDS" of its input it prints the nanoseconds that those rounds took.
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* libibverbs exports these for its providers, and installs no header for them. */
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

static const struct path {
	const char *name;
	bool heap, dontfork;
	int flags;
} paths[] = {
	{ "mmap", false, false, 0 },
	{ "mmap-dontfork", false, true, 0 },
	{ "populate", false, false, MAP_POPULATE },
	{ "populate-dontfork", false, true, MAP_POPULATE },
	{ "heap", true, false, 0 },
	{ "heap-dontfork", true, true, 0 },
};

static void round_trip(const struct path *path, size_t bytes, size_t page)
{
	void *ring;

	if (!path->heap)
		ring = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | path->flags, -1, 0);
	else if (posix_memalign(&ring, page, bytes))
		ring = MAP_FAILED;
	if (ring == MAP_FAILED || (path->dontfork && ibv_dontfork_range(ring, bytes)))
		err(1, "%s", path->name);
	if (path->heap)
		memset(ring, 0, bytes);
	/* Otherwise the compiler drops a memset that nothing reads. */
	__asm__ volatile("" : : "r"(ring) : "memory");
	if (path->dontfork)
		ibv_dofork_range(ring, bytes);
	if (path->heap)
		free(ring);
	else
		munmap(ring, bytes);
}

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void)
{
	const struct path *const end = paths + sizeof(paths) / sizeof(*paths);
	size_t bytes, rounds, page = sysconf(_SC_PAGESIZE);
	char name[32];

	/* From rdma-core 51 this does nothing on a kernel that copies pinned pages, which favours C. */
	if (ibv_fork_init())
		errx(1, "ibv_fork_init failed");
	while (scanf("%31s %zu %zu", name, &bytes, &rounds) == 3) {
		const struct path *path = paths;
		long long start;

		while (path < end && strcmp(path->name, name))
			path++;
		if (path == end)
			errx(1, "no path %s", name);
		start = now();
		while (rounds--)
			round_trip(path, bytes, page);
		printf("%lld\n", now() - start);
		fflush(stdout);
	}
	return 0;
}
