// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Gives MADV_DOFORK to each page of an unmapped range, as libibverbs does when the whole has failed, and then faults on a ring. */
#define _GNU_SOURCE
#include "../../include/qtrace.h"
#include "witness.h"

#define PAGES 2000

int main(void)
{
	size_t page = getpagesize();
	char *ring = cold_memory(page), *gone;

	qtrace_announce(ring, page, QTRACE_SQ, QTRACE_OBJECT_NONE, 0, "ring", 0);
	gone = cold_memory(PAGES * page);
	munmap(gone, PAGES * page);
	for (size_t i = 0; i < PAGES; i++)
		if (!madvise(gone + i * page, page, MADV_DOFORK))
			errx(1, "the advice did not fail");
	*(volatile char *)ring = 1;
	return 0;
}
