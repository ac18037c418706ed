// SPDX-License-Identifier: MIT
/*
 * A library for LD_PRELOAD, which gives any program an announced ring.
 *
 * build: -shared -fPIC
 */
#define _GNU_SOURCE
#include <err.h>
#include <sys/mman.h>

#include "../../include/qtrace.h"

__attribute__((constructor)) static void announce_ring(void)
{
	const size_t bytes = 1 << 20;
	void *ring = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	if (ring == MAP_FAILED || !qtrace_announce(ring, bytes, QTRACE_SQ, QTRACE_OBJECT_QP, 1, "tx", 0))
		err(1, "ring");
}
