// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The outer part of a stack: what lies beyond the copy that a record carries. It seldom changes, so
 * user space keeps it, in chunks. Each time that a stack is taken the chunks are read and hashed,
 * and only those that differ from the last ones sent go through the ring.
 */
#pragma once

#include "ring.h"

enum chunk_layout {
	CHUNK_BYTES = 512,
	CHUNK_SLOTS = 4096,
	CHUNK_STRIDE = 101,	/* between the slots that two threads have for one address */
	CHUNK_REACH = 36 << 10,	/* 32 KiB of frames, and what the runtime keeps above them */
};

/* A chunk of the stack that the thread's next record has. What could not be read is zero. */
struct chunk_record {
	struct head head;
	u64 address;
	u64 words[CHUNK_BYTES / 8];
};

/* Of the chunks that user space has. A thread that takes another's slot only makes that one send its chunk again. */
u64 chunk_hashes[CHUNK_SLOTS] SEC(".bss");

/* No page is smaller, so a piece can be read as a whole or not at all. */
#define PIECE_BYTES 4096

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64[PIECE_BYTES / 8]);
} stack_pieces SEC(".maps");

static __always_inline u64 *stack_piece(void)
{
	u32 first = 0;

	return bpf_map_lookup_elem(&stack_pieces, &first);
}

/* Four sums, so that the multiplications overlap. */
static __always_inline u64 hash_chunk(u64 *words, u32 tid, u64 address)
{
	const u64 odd = 0x9e3779b97f4a7c15;
	u64 a = tid, b = address, c = 0, d = 0;

#pragma unroll
	for (u32 i = 0; i < CHUNK_BYTES / 8; i += 4) {
		a = (a + words[i]) * odd;
		b = (b + words[i + 1]) * odd;
		c = (c + words[i + 2]) * odd;
		d = (d + words[i + 3]) * odd;
	}
	a = (a ^ a >> 32) * odd + b;
	a = (a ^ a >> 32) * odd + c;
	return (a ^ a >> 32) * odd + d;
}

/* Reports whether user space now has the chunk, which is in the piece that was read last. */
__noinline bool share_chunk(u32 tid, u64 address)
{
	u64 *known = &chunk_hashes[below(address / CHUNK_BYTES + tid * CHUNK_STRIDE, CHUNK_SLOTS)];
	u64 *piece = stack_piece(), hash;
	struct chunk_record *record;

	if (!piece)
		return false;
	hash = hash_chunk(piece + below(address / CHUNK_BYTES, PIECE_BYTES / CHUNK_BYTES) * (CHUNK_BYTES / 8), tid, address);
	if (*known == hash)
		return true;
	record = reserve(RECORD_CHUNK, sizeof(*record), 0, ROOM_OTHER_FAULTS);
	if (!record)
		return false;
	record->head.pid = 0;
	record->head.tid = tid;
	record->head.time = 0;
	record->address = address;
	bpf_probe_read_user(record->words, CHUNK_BYTES, (void *)address);
	send(record);
	*known = hash;
	return true;
}

/* Shares the chunks of the piece at an address that begin before end, and returns the address after the last. */
__noinline u64 share_piece(u32 tid, u64 address, u64 end, bool skip_holes)
{
	u64 *piece = stack_piece(), start = address & -PIECE_BYTES;

	if (!piece || (bpf_probe_read_user(piece, PIECE_BYTES, (void *)start) && !skip_holes))
		return address;
	for (u32 i = 0; i < PIECE_BYTES / CHUNK_BYTES; i++) {
		if (address >= end || address >= start + PIECE_BYTES || !share_chunk(tid, address))
			break;
		address += CHUNK_BYTES;
	}
	return address;
}

/* An address above the thread's first frame and within reach of sp, or 0. */
__noinline u64 stack_end(u64 sp)
{
	u64 end = BPF_CORE_READ(current(), mm, start_stack), bounds[2];

	if (end - sp <= CHUNK_REACH)
		return end;
	/* glibc and musl put a thread's own data above its stack. */
	end = BPF_CORE_READ((struct task_struct___tls *)current(), THREAD_POINTER);
	if (end - sp <= CHUNK_REACH)
		return end;
	/* A goroutine's struct begins with the bounds of its stack, whose size is a power of two. */
	bpf_probe_read_user(bounds, sizeof(bounds), (void *)DIRECT(user_regs(), REG_GOROUTINE));
	end = bounds[1] - bounds[0];
	return bounds[0] <= sp && bounds[1] - sp <= CHUNK_REACH && end >= 2048 && !(end & (end - 1)) ? bounds[1] : 0;
}

/* Returns how many chunks user space has, from the one in which a copy of depth bytes ends. */
__noinline u32 share_outer_stack(u32 tid, u32 depth)
{
	u64 sp = DIRECT(user_regs(), sp), known_end = stack_end(sp), end = known_end ?: sp + CHUNK_REACH;
	u64 first = (sp + depth) & -CHUNK_BYTES, address = first;

	if (end <= sp + depth)
		return 0;
	/* A large array may leave pages of a stack untouched. Where its end is not known, such a page is taken for it. */
	for (u32 i = 0; i <= CHUNK_REACH / PIECE_BYTES; i++) {
		u64 next = share_piece(tid, address, end, known_end != 0);
		bool stopped = next == address || next % PIECE_BYTES || next >= end;

		address = next;
		if (stopped)
			break;
	}
	return (address - first) / CHUNK_BYTES;
}
