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

struct frames_request {
	u64 table;
	u32 tid;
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
	for (u32 i = 0; i <= MAX_COPIED_PIN_PAGES / CHUNK_PAGES + 1; i++) {
		u64 at = address + ((u64)i << CHUNK_SHIFT);

		if (at >> CHUNK_SHIFT > last >> CHUNK_SHIFT)
			break;
		*pinned_chunk(process, at) = 1;
	}
	note_region(process, address);
	note_region(process, last);
	return true;
}

static __always_inline struct frames_record *reserve_frames(u64 slot, u64 pages, const u32 capacity)
{
	struct frames_record *record = reserve(RECORD_FRAMES, sizeof(*record), 8 * capacity, ROOM_CALLS);
	u64 bytes = 8 * pages;

	barrier_var(bytes);
	if (record && capacity && bytes <= 8 * capacity)
		bpf_probe_read_kernel(record + 1, bytes, (void *)slot);
	return record;
}

/* Sends the entries of the part of a range that lies in the chunk of its start. Returns whether there were any. */
__noinline bool send_chunk(struct process *process, struct frames_request *request, u64 start, u64 end)
{
	struct frames_record *record;
	u64 pages, slot, huge;
	u32 unpins;

	if (!process || !request || !*pinned_chunk(process, start))
		return false;
	start = start >> page_shift << page_shift;
	pages = CHUNK_PAGES - (start >> page_shift) % CHUNK_PAGES;
	if (end < start + (pages << page_shift))
		pages = ((end - 1 - start) >> page_shift) + 1;
	unpins = process->unpins;
	slot = walk_table(request->table, start, true);
	huge = slot ? 0 : walk_table(request->table, start, false);
	if (!slot && !huge)
		return false;
	if (huge)
		record = reserve_frames(slot, pages, 0);
	else if (pages <= 8)
		record = reserve_frames(slot, pages, 8);
	else if (pages <= 64)
		record = reserve_frames(slot, pages, 64);
	else
		record = reserve_frames(slot, pages, CHUNK_PAGES);
	if (!fill_head((struct head *)record, process->pid, request->tid))
		return false;
	record->address = start;
	record->huge = huge;
	record->pages = pages;
	record->moment = request->moment;
	/* The table may have been freed meanwhile. And what follows an unpin must not come before it in the ring. */
	if (slot != walk_table(request->table, start, true) || (request->moment == MOMENT_SURVEY && unpins != process->unpins))
		record->pages = 0;
	send(record);
	return true;
}

/* For a range that is no longer than a region. Returns the number of chunks sent. */
__noinline u32 send_chunks(struct process *process, struct frames_request *request, u64 start, u64 end)
{
	/* Through memory, so that the verifier does not follow each count by itself. */
	u64 sent = scalar(0);

	for (u32 i = 0; i <= REGION_CHUNKS && start < end; i++) {
		sent += send_chunk(process, request, start, end);
		start = ((start >> CHUNK_SHIFT) + 1) << CHUNK_SHIFT;
	}
	return sent;
}

__noinline int send_range(struct process *process, struct frames_request *request, u64 start, u64 bytes)
{
	u64 end = start + bytes < start ? ~0ULL : start + bytes, sent = scalar(0);

	if (!process)
		return 0;
	if (bytes <= 1ULL << REGION_SHIFT)
		return send_chunks(process, request, start, end), 0;
	for (u32 i = 0; i < PINNED_REGIONS && process->pinned_regions[i] && sent < MAX_COPIED_CHUNKS; i++) {
		u64 from = (u64)(process->pinned_regions[i] - 1) << REGION_SHIFT, to = from + (1ULL << REGION_SHIFT);

		sent += send_chunks(process, request, from > start ? from : start, to < end ? to : end);
	}
	return 0;
}

/* Sends the entries of those parts of the current process's range that are near a pin. */
__noinline int send_frames(struct process *process, u64 start, u64 bytes, enum moment moment)
{
	struct frames_request request = { .moment = moment };

	if (!process || !has_pins(process) || !(request.table = current_table()))
		return 0;
	request.tid = visible_tid(current());
	return send_range(process, &request, start, bytes);
}

/* The process is about to end. On older kernels its memory is gone by the time of the exit hook. */
static __always_inline void send_last_frames(struct process *process)
{
	if (process->ending)
		return;
	process->ending = true;
	send_frames(process, 0, ~0ULL, MOMENT_CALL);
}
