/* SPDX-License-Identifier: MIT
 *
 * Names a program's own rings to qtrace. Header only, for C and C++ with GCC or
 * Clang on 64-bit Linux; strict -std=c99 or c11 needs -D_DEFAULT_SOURCE.
 *
 *	struct qtrace_slot *slot =
 *		qtrace_announce(ring, bytes, QTRACE_SQ, QTRACE_OBJECT_QP, qpn, "tx", 0);
 *	...
 *	qtrace_withdraw(slot);
 *
 * Each call costs one system call that does nothing. Both are safe across
 * threads and fork, but not in a signal handler. docs/announce.md has the protocol.
 */
#ifndef QTRACE_H
#define QTRACE_H

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

enum qtrace_kind {
	QTRACE_CQ = 1,
	QTRACE_SQ,
	QTRACE_RQ,
	QTRACE_SRQ,
	QTRACE_RWQ,
	QTRACE_SGE,
	QTRACE_INDEX,
	QTRACE_DOORBELL,
	QTRACE_WRID,
	QTRACE_UAR,
	QTRACE_MR,
	QTRACE_DEVX,
	QTRACE_DCA_POOL,
	QTRACE_DCA_STATUS,
	QTRACE_QUEUE
};

enum qtrace_object {
	QTRACE_OBJECT_NONE,
	QTRACE_OBJECT_CQ,
	QTRACE_OBJECT_QP,
	QTRACE_OBJECT_SRQ,
	QTRACE_OBJECT_WQ,
	QTRACE_OBJECT_MR,
	QTRACE_OBJECT_CONTEXT
};

enum qtrace_state { QTRACE_FREE, QTRACE_FILLING, QTRACE_READY };

/* Flag: the program has marked the buffer MADV_DONTFORK. */
#define QTRACE_DONTFORK 1u

struct qtrace_slot {
	uint64_t address;
	uint64_t bytes;
	uint32_t sequence; /* odd while the slot is being written */
	uint32_t number;
	uint8_t state;
	uint8_t kind;
	uint8_t object;
	uint8_t flags;
	uint32_t reserved;
	char name[32];
};

/* Slot 0 of each segment. */
struct qtrace_header {
	char magic[8];
	uint32_t slots;
	uint32_t used;
};

/* Names that end in an underscore are private to this header. */

struct qtrace_registry_ {
	pthread_mutex_t lock;
	pthread_once_t once;
	struct qtrace_header *segment; /* the newest */
	struct qtrace_slot *spare;     /* free slots, linked through their addresses */
};

/* Weak, so that all the files of a program share one. */
extern struct qtrace_registry_ qtrace_state_;
__attribute__((weak)) struct qtrace_registry_ qtrace_state_ = {
	PTHREAD_MUTEX_INITIALIZER, PTHREAD_ONCE_INIT, NULL, NULL
};

static inline void qtrace_lock_(void)
{
	pthread_mutex_lock(&qtrace_state_.lock);
}

static inline void qtrace_unlock_(void)
{
	pthread_mutex_unlock(&qtrace_state_.lock);
}

static inline void qtrace_init_(void)
{
	pthread_atfork(qtrace_lock_, qtrace_unlock_, qtrace_unlock_);
}

/* Gives the file that size, halved as often as RLIMIT_FSIZE demands, and returns
 * it, or -1. Each refusal sends SIGXFSZ to this thread. To read the limit first
 * is not enough, since it may be lowered at any moment.
 */
static inline off_t qtrace_resize_(int fd, off_t bytes)
{
	const struct timespec no_wait = { 0, 0 };
	sigset_t too_large, before, pending;
	int error = 0;

	sigemptyset(&too_large);
	sigaddset(&too_large, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &too_large, &before);
	sigpending(&pending);
	while (bytes > 0 && ftruncate(fd, bytes) != 0) {
		error = errno;
		bytes = error == EFBIG ? bytes / 2 : -1;
	}
	/* A signal that was pending before is the program's own. */
	if (error && !sigismember(&pending, SIGXFSZ))
		sigtimedwait(&too_large, NULL, &no_wait);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (bytes < 0)
		errno = error;
	return bytes;
}

static inline struct qtrace_header *qtrace_format_(void *map, size_t bytes)
{
	struct qtrace_header *header = (struct qtrace_header *)map;

	header->slots = (uint32_t)(bytes / sizeof(struct qtrace_slot));
	header->used = 1;
	memcpy(header->magic, "qtrace01", sizeof(header->magic));
	return header;
}

static inline struct qtrace_header *qtrace_map_(int fd, size_t bytes)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	off_t allowed = qtrace_resize_(fd, (off_t)bytes);
	struct qtrace_header *header;
	void *map;

	if (allowed < 0)
		return NULL;
	if (allowed > 0) {
		/* One byte of a file makes its whole page usable. */
		bytes = (size_t)allowed < page ? page : (size_t)allowed;
		map = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
		return map == MAP_FAILED ? NULL : qtrace_format_(map, bytes);
	}
	/* The file must stay empty. It only gives a name to the page before the segment. */
	map = mmap(NULL, page + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (map == MAP_FAILED)
		return NULL;
	header = qtrace_format_((char *)map + page, bytes);
	if (mmap(map, page, PROT_NONE, MAP_PRIVATE | MAP_FIXED, fd, 0) != MAP_FAILED)
		return header;
	munmap(map, page + bytes);
	return NULL;
}

static inline struct qtrace_header *qtrace_segment_(uint32_t slots)
{
	int fd = (int)syscall(SYS_memfd_create, "qtrace-registry", 1u /* MFD_CLOEXEC */);
	struct qtrace_header *header;
	int error;

	if (fd < 0)
		return NULL;
	header = qtrace_map_(fd, slots * sizeof(struct qtrace_slot));
	error = errno;
	close(fd);
	errno = error;
	return header;
}

/* Called with the lock held. */
static inline struct qtrace_slot *qtrace_reserve_(void)
{
	struct qtrace_header *segment = qtrace_state_.segment;
	struct qtrace_slot *slot = qtrace_state_.spare;

	if (slot) {
		qtrace_state_.spare = (struct qtrace_slot *)(uintptr_t)slot->address;
		return slot;
	}
	if (!segment || segment->used == segment->slots) {
		uint32_t slots = segment ? 2 * segment->slots : 1u << 10;

		segment = qtrace_segment_(slots < 1u << 20 ? slots : 1u << 20);
		if (!segment)
			return NULL;
		qtrace_state_.segment = segment;
	}
	return (struct qtrace_slot *)(void *)segment + segment->used++;
}

static inline void qtrace_step_(struct qtrace_slot *slot)
{
	__atomic_fetch_add(&slot->sequence, 1, __ATOMIC_SEQ_CST);
}

static inline void qtrace_mark_(struct qtrace_slot *slot)
{
	uintptr_t page = (uintptr_t)slot & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);

	syscall(SYS_msync, page, 0UL, (unsigned long)MS_ASYNC, 0x7174726163653031UL, slot, 1UL);
}

/* Declares a buffer ready: from now on a fault on it is a data-path fault, so
 * clear or populate it first. name may be NULL, and has at most 32 bytes.
 * Returns NULL with errno set if an argument is bad (EINVAL) or the registry
 * cannot be mapped.
 */
static inline struct qtrace_slot *qtrace_announce(const void *address, size_t bytes,
						  enum qtrace_kind kind, enum qtrace_object object,
						  uint32_t number, const char *name, unsigned flags)
{
	size_t length = name ? strlen(name) : 0;
	struct qtrace_slot *slot;

	if (!address || !bytes || bytes > UINTPTR_MAX - (uintptr_t)address || kind < QTRACE_CQ ||
	    kind > QTRACE_QUEUE || (unsigned)object > QTRACE_OBJECT_CONTEXT ||
	    length > sizeof(slot->name) || (flags & ~QTRACE_DONTFORK)) {
		errno = EINVAL;
		return NULL;
	}
	pthread_once(&qtrace_state_.once, qtrace_init_);
	qtrace_lock_();
	slot = qtrace_reserve_();
	qtrace_unlock_();
	if (!slot)
		return NULL;

	qtrace_step_(slot);
	slot->address = (uintptr_t)address;
	slot->bytes = bytes;
	slot->number = number;
	slot->state = QTRACE_READY;
	slot->kind = (uint8_t)kind;
	slot->object = (uint8_t)object;
	slot->flags = (uint8_t)flags;
	memset(slot->name, 0, sizeof(slot->name));
	if (length)
		memcpy(slot->name, name, length);
	qtrace_step_(slot);
	qtrace_mark_(slot);
	return slot;
}

/* Ends a buffer. Call it once, before the memory is reused. NULL is ignored. */
static inline void qtrace_withdraw(struct qtrace_slot *slot)
{
	if (!slot || slot->state == QTRACE_FREE)
		return;
	qtrace_step_(slot);
	slot->state = QTRACE_FREE;
	qtrace_step_(slot);
	qtrace_mark_(slot);

	qtrace_lock_();
	qtrace_step_(slot);
	slot->address = (uintptr_t)qtrace_state_.spare;
	qtrace_step_(slot);
	qtrace_state_.spare = slot;
	qtrace_unlock_();
}

#ifdef __cplusplus
}
#endif

#endif /* QTRACE_H */
