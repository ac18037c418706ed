// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Reads an RDMA object by its driver's table, the same way at creation and on late attach. */
#pragma once

#include "filter.h"

/* UVERBS_ID_NS_SHIFT: the types of a driver's own objects start here. */
#define DRIVER_TYPES 0x1000

/* The path comes as its place in shared memory: with only numbers, every kernel verifies this just once. */
__noinline u64 follow_path_at(u64 pointer, u64 place, u64 index)
{
	struct path *path;
	u64 value = 0;
	u32 steps, size;

	if (place > sizeof(shared) - sizeof(*path))
		return 0;
	path = (void *)&shared + place;
	steps = path->steps;
	size = path->size;
	for (u32 step = 0; step < MAX_STEPS && step < steps && pointer; step++) {
		pointer += path->offsets[step];
		if (step + 1 < steps) {
			pointer = kernel_word(pointer);
		} else if (size <= sizeof(value)) {
			pointer += (index >> path->index_shift) * path->index_stride;
			bpf_probe_read_kernel(&value, size, (void *)pointer);
			break;
		}
	}
	return value;
}

static __always_inline u64 follow(u64 pointer, struct path *path, u64 index)
{
	return follow_path_at(pointer, (void *)path - (void *)&shared, index);
}

__noinline u64 field(struct object *object, u64 index)
{
	return object && index < MAX_FIELDS ? object->values[index] : 0;
}

__noinline u32 table_of(u32 driver, u32 type)
{
	u32 slot = type < DRIVER_TYPES ? type : type - DRIVER_TYPES + TYPE_SLOTS / 2;

	if (slot >= TYPE_SLOTS || (type < DRIVER_TYPES && type >= TYPE_SLOTS / 2))
		return 0;
	/* Row 0 is RDMA_DRIVER_UNKNOWN's. */
	return shared.table_of[below(driver < MAX_DRIVERS ? driver : 0, MAX_DRIVERS)][below(slot, TYPE_SLOTS)];
}

/* Fills in object, and marks its memory in the filter if process is not NULL. */
__noinline int describe(struct object *object, u64 uobject, struct process *process)
{
	struct core *core = &shared.core;
	struct table *table;
	u64 device;

	if (!object)
		return 0;
	object->uobject = uobject;
	object->file = follow(uobject, &core->file, 0);
	object->user_handle = follow(uobject, &core->user_handle, 0);
	object->handle = follow(uobject, &core->handle, 0);
	object->type = follow(uobject, &core->type, 0);
	object->driver = follow(uobject, &core->driver, 0);
	object->table = table_of(object->driver, object->type);
	device = follow(uobject, &core->device, 0);
	bpf_probe_read_kernel(object->device, sizeof(object->device), device ? (void *)device + core->device_name : NULL);

	table = &shared.tables[object->table % MAX_TABLES];
	for (u32 i = 0; i < MAX_FIELDS && i < table->path_count; i++)
		object->values[i] = follow(uobject, &table->paths[i], field(object, table->paths[i].index_field));
	for (u32 i = 0; i < MAX_RANGES && i < table->range_count; i++)
		mark_data(process, field(object, table->ranges[i].address),
			  field(object, table->ranges[i].length) ?: 1ULL << page_shift);
	return 0;
}
