/*
 * Names rings of its own through include/qtrace.h. It is valid as C and as C++.
 *
 * It announces "warm", which it has cleared, "cold", which it has not, and more
 * buffers than fit in the registry's first segment. It withdraws "gone". Then
 * it prints "ready", waits for a line or the end of its input, and writes to
 * each page of the three.
 */
#include <assert.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "../../include/qtrace.h"

enum { PAGES = 32, CROWD = 1500 };

static size_t page;

static char *map(size_t bytes)
{
	void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert(start != MAP_FAILED);
	return (char *)start;
}

static void lap(volatile char *ring)
{
	for (size_t i = 0; i < PAGES; i++)
		ring[i * page] = 1;
}

static struct qtrace_slot *announce(char *ring, enum qtrace_kind kind, const char *name)
{
	struct qtrace_slot *slot = qtrace_announce(ring, PAGES * page, kind, QTRACE_OBJECT_QP, 17, name, 0);

	assert(slot);
	return slot;
}

static void refuse(const void *ring, size_t bytes, const char *name, unsigned flags)
{
	errno = 0;
	assert(!qtrace_announce(ring, bytes, QTRACE_SQ, QTRACE_OBJECT_QP, 1, name, flags) && errno == EINVAL);
}

int main(void)
{
	char *warm, *cold, *gone, *crowd;

	page = (size_t)sysconf(_SC_PAGESIZE);
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	warm = map(PAGES * page);
	cold = map(PAGES * page);
	gone = map(PAGES * page);
	crowd = map(CROWD * 64);

	refuse(NULL, 1, NULL, 0);
	refuse(warm, 0, NULL, 0);
	refuse(warm, SIZE_MAX, NULL, 0);
	refuse(warm, 1, "a name that is over thirty-two bytes", 0);
	refuse(warm, 1, NULL, 2);
	qtrace_withdraw(NULL);

	lap(warm);
	announce(warm, QTRACE_RQ, "warm");
	qtrace_withdraw(announce(gone, QTRACE_SGE, "gone"));
	for (uint32_t i = 0; i < CROWD; i++)
		assert(qtrace_announce(crowd + 64 * i, 64, QTRACE_MR, QTRACE_OBJECT_MR, i + 1, NULL, 0));
	announce(cold, QTRACE_SQ, "cold");

	printf("ready %p\n", (void *)cold);
	fflush(stdout);
	getchar();
	lap(warm);
	lap(cold);
	lap(gone);
	return 0;
}
