// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Copies of the page-table entries under pinned memory. One is taken as a range is pinned, and
 * others wherever its pages may have changed without a fault. User space compares their frames.
 */
#pragma once

#include "filter.h"
#include "paging.h"
#include "ring.h"

/* A chunk is aligned to its size, so its entries lie in one table. A region is 512 chunks. */
#define CHUNK_PAGES 512
#define CHUNK_SHIFT (page_shift + 9)
#define REGION_CHUNKS 512
#define REGION_SHIFT (CHUNK_SHIFT + 9)

/* The frames of a larger pin would flood the ring. User space reads them from its scatter list. */
#define MAX_COPIED_PIN_PAGES 65536

/* For one call on more than a region, or for an exit. */
#define MAX_COPIED_CHUNKS 1024

enum moment {
	MOMENT_CALL,	/* in a thread of the process */
	MOMENT_PIN,	/* these are the frames that the thread has just pinned */
	MOMENT_SURVEY,	/* user space asked */
};

/* An entry for each page follows, unless they are all part of one huge page. */
struct frames_record {
	struct head head;
	u64 address;
	u64 huge;	/* the entry of the first page, or 0 */
	u32 pages;
	enum moment moment;
};

static __always_inline u8 *pinned_chunk(struct process *process, u64 address)
{
	return granule(process->salt, PIN_LEVEL, address >> CHUNK_SHIFT);
}

static __always_inline bool has_pins(struct process *process)
{
	return process->pinned_regions[0];
}

static __always_inline bool near_pin(struct process *process, u64 address)
{
	return has_pins(process) && *pinned_chunk(process, address);
}

/* With no slot left, the region is only left out of the largest calls and of the exit. */
__noinline int note_region(struct process *process, u64 address)
{
	u32 region = (address >> REGION_SHIFT) + 1;

	for (u32 i = 0; process && i < PINNED_REGIONS && process->pinned_regions[i] != region; i++) {
		if (!process->pinned_regions[i]) {
			process->pinned_regions[i] = region;
			break;
		}
	}
	return 0;
}

/* Returns whether the range is small enough to have its frames copied. */
__noinline bool mark_pinned(struct process *process, u64 address, u64 bytes)
{
	u64 last = address + bytes - 1;

	if (!process || !bytes || !shared.paging.levels || bytes >> page_shift > MAX_COPIED_PIN_PAGES)
		return false;
	/* mark_granules takes up to SPAN at a time. */
	for (u32 i = 0; i <= MAX_COPIED_PIN_PAGES / CHUNK_PAGES; i += SPAN)
		mark_granules(process->salt, PIN_LEVEL, (address >> CHUNK_SHIFT) + i, last >> CHUNK_SHIFT);
	note_region(process, address);
	note_region(process, last);
	return true;
}

static __always_inline bool send_entries(struct process *process, const struct frames_record *found, u64 table, u64 slot,
					 u32 unpins, const u32 capacity)
{
	bool survey = found->moment == MOMENT_SURVEY;
	u32 tid = survey ? 0 : visible_tid(current());
	u64 bytes = 8 * found->pages;
	struct frames_record *record = fill_head(reserve(RECORD_FRAMES, sizeof(*record), 8 * capacity, ROOM_CALLS), process->pid, tid);

	if (!record)
		return false;
	barrier_var(bytes);
	if (capacity && bytes <= 8 * capacity)
		bpf_probe_read_kernel(record + 1, bytes, (void *)slot);
	record->address = found->address;
	record->huge = found->huge;
	record->pages = found->pages;
	record->moment = found->moment;
	/* The table may have been freed meanwhile. And what follows an unpin must not come before it in the ring. */
	if (slot != walk_table(table, found->address, true) || (survey && unpins != process->unpins))
		record->pages = 0;
	send(record);
	return true;
}

/*
 * Sends the entries of the part of a range that lies in the chunk of its start, and returns whether
 * there were any. These functions take only numbers, so that every kernel verifies each just once.
 */
__noinline u32 send_chunk(u32 tgid, u64 table, u64 start, u64 end, enum moment moment)
{
	struct process *process = bpf_map_lookup_elem(&processes, &tgid);
	struct frames_record found = { .moment = moment };
	u64 pages, slot;
	u32 unpins;

	if (!process || !*pinned_chunk(process, start))
		return false;
	start = start >> page_shift << page_shift;
	pages = CHUNK_PAGES - (start >> page_shift) % CHUNK_PAGES;
	if (end < start + (pages << page_shift))
		pages = ((end - 1 - start) >> page_shift) + 1;
	unpins = process->unpins;
	slot = walk_table(table, start, true);
	found.huge = slot ? 0 : walk_table(table, start, false);
	if (!slot && !found.huge)
		return false;
	found.address = start;
	found.pages = pages;
	if (found.huge)
		return send_entries(process, &found, table, slot, unpins, 0);
	if (pages <= 8)
		return send_entries(process, &found, table, slot, unpins, 8);
	if (pages <= 64)
		return send_entries(process, &found, table, slot, unpins, 64);
	return send_entries(process, &found, table, slot, unpins, CHUNK_PAGES);
}

/*
 * The verifier goes through every turn of a loop, so two short loops cost it a tenth of one long
 * one. With them a hook on a system call is seven frames deep, of the eight that BPF allows.
 */
#define BATCH_CHUNKS 24

__noinline u32 send_batch(u32 tgid, u64 table, u64 start, u64 end, enum moment moment)
{
	/* Through memory, so that the verifier does not follow each count by itself. */
	u64 sent = scalar(0);

	for (u32 i = 0; i < BATCH_CHUNKS && start < end; i++) {
		sent += send_chunk(tgid, table, start, end, moment);
		start = ((start >> CHUNK_SHIFT) + 1) << CHUNK_SHIFT;
	}
	return sent;
}

/* For a range that is no longer than a region. Returns the number of chunks sent. */
__noinline u32 send_chunks(u32 tgid, u64 table, u64 start, u64 end, enum moment moment)
{
	u64 sent = scalar(0);

	for (u32 i = 0; i <= REGION_CHUNKS && start < end; i += BATCH_CHUNKS) {
		sent += send_batch(tgid, table, start, end, moment);
		start = ((start >> CHUNK_SHIFT) + BATCH_CHUNKS) << CHUNK_SHIFT;
	}
	return sent;
}

__noinline int send_range(u32 tgid, u64 table, u64 start, u64 bytes, enum moment moment)
{
	struct process *process = bpf_map_lookup_elem(&processes, &tgid);
	u64 end = start + bytes < start ? ~0ULL : start + bytes, sent = scalar(0);

	if (!process || !table)
		return 0;
	if (bytes <= 1ULL << REGION_SHIFT)
		return send_chunks(tgid, table, start, end, moment), 0;
	for (u32 i = 0; i < PINNED_REGIONS && process->pinned_regions[i] && sent < MAX_COPIED_CHUNKS; i++) {
		u64 from = (u64)(process->pinned_regions[i] - 1) << REGION_SHIFT, to = from + (1ULL << REGION_SHIFT);

		sent += send_chunks(tgid, table, from > start ? from : start, to < end ? to : end, moment);
	}
	return 0;
}

/* Sends the entries of those parts of the current process's range that are near a pin. */
static __always_inline int send_frames(struct process *process, u64 start, u64 bytes, enum moment moment)
{
	return process && has_pins(process) ? send_range(DIRECT(current(), tgid), current_table(), start, bytes, moment) : 0;
}

/* The process is about to end. On older kernels its memory is gone by the time of the exit hook. */
static __always_inline void send_last_frames(struct process *process)
{
	if (process->ending)
		return;
	process->ending = true;
	send_frames(process, 0, ~0ULL, MOMENT_CALL);
}
