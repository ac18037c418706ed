// SPDX-License-Identifier: MIT
/*
 * Uses every name in the qtrace.h of commit ed1ce10, with its value or its type.
 *
 * It announces a ring and prints a line. At the end of its input it gives qtrace serve a reason for
 * each metric, and then waits to be killed.
 */
#include <assert.h>
#include <stdio.h>

#include "qtrace.h"

#ifndef QTRACE_H
#error "QTRACE_H is gone"
#endif

#define VALUE(name, value) static_assert(name == value, #name)
#define FIELD(tag, name, type, offset)                                       \
	static_assert(offsetof(struct tag, name) == offset &&                \
		      _Generic(&((struct tag *)0)->name, __typeof__(type) *: 1), #name)

VALUE(QTRACE_CQ, 1);
VALUE(QTRACE_SQ, 2);
VALUE(QTRACE_RQ, 3);
VALUE(QTRACE_SRQ, 4);
VALUE(QTRACE_RWQ, 5);
VALUE(QTRACE_SGE, 6);
VALUE(QTRACE_INDEX, 7);
VALUE(QTRACE_DOORBELL, 8);
VALUE(QTRACE_WRID, 9);
VALUE(QTRACE_UAR, 10);
VALUE(QTRACE_MR, 11);
VALUE(QTRACE_DEVX, 12);
VALUE(QTRACE_DCA_POOL, 13);
VALUE(QTRACE_DCA_STATUS, 14);
VALUE(QTRACE_QUEUE, 15);
VALUE(QTRACE_OBJECT_NONE, 0);
VALUE(QTRACE_OBJECT_CQ, 1);
VALUE(QTRACE_OBJECT_QP, 2);
VALUE(QTRACE_OBJECT_SRQ, 3);
VALUE(QTRACE_OBJECT_WQ, 4);
VALUE(QTRACE_OBJECT_MR, 5);
VALUE(QTRACE_OBJECT_CONTEXT, 6);
VALUE(QTRACE_FREE, 0);
VALUE(QTRACE_FILLING, 1);
VALUE(QTRACE_READY, 2);
VALUE(QTRACE_DONTFORK, 1);
VALUE(sizeof(enum qtrace_state), sizeof(int));

VALUE(sizeof(struct qtrace_slot), 64);
FIELD(qtrace_slot, address, uint64_t, 0);
FIELD(qtrace_slot, bytes, uint64_t, 8);
FIELD(qtrace_slot, sequence, uint32_t, 16);
FIELD(qtrace_slot, number, uint32_t, 20);
FIELD(qtrace_slot, state, uint8_t, 24);
FIELD(qtrace_slot, kind, uint8_t, 25);
FIELD(qtrace_slot, object, uint8_t, 26);
FIELD(qtrace_slot, flags, uint8_t, 27);
FIELD(qtrace_slot, reserved, uint32_t, 28);
FIELD(qtrace_slot, name, char[32], 32);
FIELD(qtrace_header, magic, char[8], 0);
FIELD(qtrace_header, slots, uint32_t, 8);
FIELD(qtrace_header, used, uint32_t, 12);

static struct qtrace_slot *(*const announce)(const void *, size_t, enum qtrace_kind, enum qtrace_object,
					     uint32_t, const char *, unsigned) = qtrace_announce;
static void (*const withdraw)(struct qtrace_slot *) = qtrace_withdraw;

static char *map_page(int flags)
{
	char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	assert(page != MAP_FAILED);
	return page;
}

int main(void)
{
	char *ring = map_page(0);

	withdraw(announce(ring, 64, QTRACE_RQ, QTRACE_OBJECT_QP, 17, NULL, QTRACE_DONTFORK));
	assert(announce(ring, 64, QTRACE_SQ, QTRACE_OBJECT_QP, 17, "tx", 0));
	puts("ready");
	fflush(stdout);
	getchar();
	assert(madvise(map_page(MAP_POPULATE) + 1, 1, MADV_DONTFORK) != 0);
	*(volatile char *)ring = 1;
	pause();
}
