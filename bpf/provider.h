// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Copies of what only a provider knows: its verbs' addresses and its wrid arrays. Some of that is
 * filled in after the create command, and there is no hook on the provider's return. So the last
 * object of a thread is looked at again before each fault that matters, and at its next creation.
 */
#pragma once

#include "filter.h"
#include "paging.h"
#include "ring.h"

/* The offset of post_send in struct ibv_context, which is ABI. */
#define CONTEXT_POST_SEND 208

struct words { u64 at[PROVIDER_BYTES / 8]; };

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct words);
} scratch SEC(".maps");

/* The first member of ibv_cq, ibv_qp, ibv_srq and ibv_wq alike. */
static __always_inline u64 context_of(u64 user_handle)
{
	return user_word(user_handle);
}

/* Whether two words of the struct are a pointer and a count. */
__noinline u32 is_list(u64 address, u64 count)
{
	return address >> 16 && address % 8 == 0 && count >= 2 && count <= 1 << 16 && !(count & (count - 1)) && is_plain_memory(address);
}

static __always_inline void note_lists(struct provider_record *record)
{
	const u64 *words = (u64 *)record->object;
	/* Through memory, so that the verifier does not follow each count by itself. */
	u64 noted = scalar(0);

	__builtin_memset(record->lists, 0, sizeof(record->lists));
	for (u32 i = 0; i < PROVIDER_BYTES / 8 - 1; i++) {
		if (is_list(words[i], words[i + 1]) && noted < MAX_LISTS) {
			record->lists[below(noted, MAX_LISTS)] = (struct list){ words[i], user_word(words[i]) };
			noted = scalar(noted + 1);
		}
	}
}

__noinline int send_provider(u32 pid, u64 uobject, u64 user_handle)
{
	struct provider_record *record = open_record(RECORD_PROVIDER, sizeof(*record), ROOM_CALLS, pid, 0);
	u64 context = context_of(user_handle);
	const u32 half = PROVIDER_BYTES / 2, step = 64;

	if (!record)
		return 0;
	record->uobject = uobject;
	copy_user(record->object, user_handle, PROVIDER_BYTES);
	copy_user(record->context + half, context, half);
	/* A large context is a mapping of its own, and may have nothing before it. */
	if (bpf_probe_read_user(record->context, half, (void *)context - half))
		for (u32 at = 0; at < half; at += step)
			bpf_probe_read_user(record->context + at, step, (void *)context - half + at);
	note_lists(record);
	send(record);
	return 0;
}

/* Providers start from zeroed structs, so a pointer that was filled in raises this count. */
__noinline u32 words_in_use(u64 user_handle)
{
	u32 zero = 0, count = 0;
	struct words *words = bpf_map_lookup_elem(&scratch, &zero);

	if (!words)
		return 0;
	copy_user((u8 *)words, user_handle, sizeof(*words));
	for (u32 i = 0; i < PROVIDER_BYTES / 8; i++) {
		u64 negated = -words->at[i];

		/* A branch here would make the verifier try every combination. */
		barrier_var(negated);
		count += (words->at[i] | negated) >> 63;
	}
	return count;
}

/* Only for the fault programs, which nothing preempts while they use the scratch map. */
__noinline int refresh_providers(struct process *process)
{
	if (!process)
		return 0;
	for (u32 i = 0; i < RECENT_OBJECTS; i++) {
		struct recent *recent = &process->recent[i];
		u32 words = recent->uobject ? words_in_use(recent->user_handle) : 0;

		if (words > recent->words) {
			recent->words = words;
			send_provider(process->pid, recent->uobject, recent->user_handle);
		}
	}
	return 0;
}

static __always_inline void watch_provider(struct process *process, u32 tid, u64 uobject, u64 user_handle)
{
	struct recent *recent = &process->recent[tid % RECENT_OBJECTS];

	if (recent->uobject && recent->uobject != uobject)
		send_provider(process->pid, recent->uobject, recent->user_handle);
	*recent = (struct recent){ uobject, user_handle };
	send_provider(process->pid, uobject, user_handle);
	mark_code(process, user_word(context_of(user_handle) + CONTEXT_POST_SEND));
}

static __always_inline void forget_provider(struct process *process, u64 uobject)
{
	for (u32 i = 0; i < RECENT_OBJECTS; i++)
		if (process->recent[i].uobject == uobject)
			process->recent[i].uobject = 0;
}
