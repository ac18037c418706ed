// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * ucxcache cached|own [wait-after]
 *
 * With UCX's memory hooks in place, a buffer is registered, unmapped, mapped again and written.
 * "cached" registers it through UCX, whose cache notices the munmap and deregisters only later.
 * "own" calls ibv_reg_mr itself, so that UCX's hook sees the munmap and nobody acts on it.
 *
 * The last line is "repage VARIANT PID ADDRESS STALE", as of the workload repage. For "cached",
 * STALE is -1 if UCX has already given up the old pages, since the test would then prove nothing.
 *
 * build: -luct -lucs -lucm
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <uct/api/uct.h>

#include "wire.h"

#define SIZE (256UL << 10)

static uct_md_h open_domain(void)
{
	uct_component_h *components;
	uct_md_config_t *config;
	unsigned count;
	uct_md_h domain;

	sure(!uct_query_components(&components, &count));
	for (unsigned i = 0; i < count; i++) {
		uct_component_attr_t attr = { .field_mask = UCT_COMPONENT_ATTR_FIELD_NAME };

		sure(!uct_component_query(components[i], &attr));
		if (strcmp(attr.name, "ib"))
			continue;
		sure(!uct_md_config_read(components[i], NULL, NULL, &config) && !uct_md_open(components[i], "rxe0", config, &domain));
		return domain;
	}
	errx(1, "UCX has no component for verbs");
}

static long pinned_kib(void)
{
	static char status[4096];
	int fd = open("/proc/self/status", O_RDONLY);

	sure(read(fd, status, sizeof(status) - 1) > 0 && !close(fd));
	return atol(made(strstr(status, "VmPin:")) + strlen("VmPin:"));
}

CALL_SITE static void reuse(char *p)
{
	sure(!munmap(p, SIZE) && mmap(p, SIZE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == p);
	memset(p, 'n', SIZE);
}

int main(int argc, char **argv)
{
	uct_md_h domain = open_domain();
	char *p = memset(cold_memory(SIZE), 'o', SIZE);
	long stale = 0;

	if (argc < 2)
		errx(1, "usage: ucxcache cached|own [wait-after]");
	if (!strcmp(argv[1], "cached")) {
		uct_mem_h handle;
		long pinned;

		sure(!uct_md_mem_reg(domain, p, SIZE, UCT_MD_MEM_ACCESS_RMA, &handle) && !uct_md_mem_dereg(domain, handle));
		pinned = pinned_kib();
		reuse(p);
		stale = pinned >= (long)(SIZE >> 10) && pinned_kib() == pinned ? 0 : -1;
	} else {
		struct ibv_mr *mr;

		open_wire(SIZE);
		mr = made(try_register(p, SIZE));
		reuse(p);
		transfer(mr, wire.far_end, SIZE);
		for (size_t at = 0; at < SIZE; at++)
			stale += ((char *)wire.far_end->addr)[at] != 'n';
	}
	dprintf(1, "repage %s %d %lx %ld\n", argv[1], getpid(), (uintptr_t)p, stale);
	if (argc > 2)
		pause_for_input("ready");
	return 0;
}
