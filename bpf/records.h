// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What the programs and package probes share. Each named struct and enum, here or in hooks/, gets
 * a Go type. A struct NAME_record also gets the number RECORD_NAME, in qtrace.c.
 */
#pragma once

#include "kernel.h"

enum head_flag {
	HEAD_HAS_STACK = 1,	/* a struct stack follows the record's struct */
	HEAD_STACK_SHED = 2,	/* the ring had no room for a stack that a finding may need */
	HEAD_WAKES = 4,	/* the ring was full enough to wake the reader */
	HEAD_CHUNK = 256,	/* the flags count, in this unit, the chunks that go with the stack; see hooks/stacks.h */
};

/* Every record starts with this. Ids are those of the tracer's PID namespace. */
struct head {
	enum record_type type;
	u32 pid, tid;
	u16 size;	/* of the record's struct */
	u16 flags;
	u64 time;	/* CLOCK_MONOTONIC */
};

/* Unless it is known, the bytes at sp follow, up to the end of the record. What could not be read is zero. */
struct stack {
	u64 ip, sp, fp, lr;
	u64 first;	/* the register of a call's first argument */
	u8 comm[16];
	u32 known;	/* its number in hooks/known_stacks.h, or 0 */
	u32 tgid;	/* in the first PID namespace; it is part of a known stack's key */
};

enum fault_flag {
	FAULT_WALKED = 1,	/* before is valid */
	FAULT_ENDED = 2,	/* duration and after are valid */
	FAULT_WANTED = 4,	/* near a buffer or in a provider, so it should have a stack */
	FAULT_FAILED = 8,	/* it was not seen to end; it has no stack unless FAULT_TIMED */
	FAULT_TIMED = 16,	/* it lasted for duration, until a signal or a retry took the thread out of it */
	FAULT_REFUSED = 32,	/* it raised that signal itself */
	FAULT_IN_KERNEL = 64,	/* the kernel took it, on a user address */
	FAULT_HALTED = 128,	/* its thread has been stopped or frozen since */
	FAULT_MAJOR = 256,	/* it was slow, and the kernel counted it as major */
	FAULT_IN_EXEC = 512,	/* it is in the address space of a program that is being loaded, whose exec record is still to come */
};

struct fault_record {
	struct head head;
	u64 address, duration;
	u64 before, after;	/* the page-table entry */
	enum fault_flag flags;
	u32 signal;	/* that interrupted it, or 0 */
};

/* All the faults of a process so far that were only counted. */
struct tally_record {
	struct head head;
	u64 faults;
};

/* See hooks/advice_tally.h. */
struct advice_sum {
	u64 calls, bytes, duration;
};

enum call {
	CALL_NONE,
	CALL_MMAP,
	CALL_MUNMAP,
	CALL_MREMAP,
	CALL_BRK,
	CALL_MADVISE,
	CALL_PROCESS_MADVISE,
	CALL_MLOCK,
	CALL_MLOCKALL,
	CALL_SHMAT,
	CALL_SHMDT,
	CALL_MSYNC,
	CALL_CLONE,
	CALL_EXIT,
	CALL_MPROTECT,
};

struct call_record {
	struct head head;
	u64 args[6];
	s64 result;
	u64 duration, faults;
	u64 before;	/* brk: the old break; shmat: the segment's bytes; process_madvise: the target */
	enum call call;
	u32 map_count;
	u64 began;
};

/* The struct iovecs of the process_madvise call that comes next follow this. */
struct vector_record {
	struct head head;
};

#define PATH_BYTES 512
#define MAX_DEPTH 32

/* A path from its last name up to the root, each name ending in NUL. */
struct names {
	u32 used;
	u8 text[PATH_BYTES + 256];
};

/* The file of the mmap call or exec that comes next on the same thread. */
struct file_record {
	struct head head;
	u64 inode;
	u64 huge_page;	/* bytes, on hugetlbfs */
	u32 device;
	u32 generation;	/* tells a file from an earlier one with its number */
	u32 special;	/* the number of a device node */
	u32 driver;	/* enum rdma_driver_id, for a uverbs file */
	bool is_uverbs, dont_copy;
	struct names path;
};

/* The next folder toward the root, after a file_record that had no room for it. */
struct folder_record {
	struct head head;
	u8 name[256];
};

#define MAX_SLOTS 4

/* struct qtrace_slot of include/qtrace.h. */
struct slot {
	u64 address, bytes;
	u32 sequence, number;
	u8 state, kind, object, flags;
	u32 reserved;
	u8 name[32];
};

struct announcement_record {
	struct head head;
	u64 first;	/* the address of slots[0] */
	u64 count;
	struct slot slots[MAX_SLOTS];
};

/* Most announcements, in less room. */
struct one_slot_record {
	struct head head;
	u64 address;
	struct slot slot;
};

/* See filter.h. */
enum filter_layout {
	FILTER_BYTES = 1 << 20,
	FILTER_GRANULE_BITS = 18,	/* at level 0 */
	FILTER_LEVEL_BITS = 6,
	FILTER_LEVEL_STRIDE = 0x2f3b5,
	FILTER_LEVELS = 5,	/* for buffers */
	FILTER_CODE_LEVEL = FILTER_LEVELS,
	FILTER_PIN_LEVEL,
	FILTER_SHARED_SPACES = 1024,
	PROVIDER_REACH = 512 << 10,	/* no provider's code lies further from any other part of it */
};

/* Lookups test the lowest bit. A fresh mark has been made since user space last aged them. */
enum mark { MARK_OLD = 1, MARK_FRESH = 3 };

struct shared_marks { u8 levels[8]; u64 has_provider; };

/* How a process reads the filter. */
struct filter_view {
	u8 levels[8];
	u32 salt;
	bool has_provider;
};

struct fork_record {
	struct head head;
	u64 duration;
	u32 child;
	bool shares_memory, is_command;
	u8 comm[16];
	u64 began;
	struct filter_view view;	/* the child's */
};

struct exec_record {
	struct head head;
	u64 ip, start_code, start_brk, start_stack;
	u32 map_count;
	bool is_32_bit;
	u8 comm[16];
};

struct exit_record {
	struct head head;
	u64 tally, peak_bytes;
	u32 status;	/* as wait gives it */
};

/* A thread of a traced process that lacks a fault event. */
struct uncovered_record {
	struct head head;
	u64 faults;	/* after an exec, the whole process's so far */
	bool after_exec;
};

enum trigger { TRIGGER_EXEC, TRIGGER_RDMA, TRIGGER_EXIT };

/* A process that is not traced, and that a selection may want. */
struct candidate_record {
	struct head head;
	enum trigger trigger;
	bool has_cgroup;	/* its whole path, from shared.cgroup_root */
	u8 comm[16];
	struct names cgroup;
};

#define MAX_STEPS 6
#define MAX_FIELDS 32
#define MAX_RANGES 6
#define MAX_TABLES 128
#define MAX_DRIVERS 32
#define TYPE_SLOTS 32	/* 16 common object types, then the first 16 of the driver's own */

/*
 * The way to a field of an RDMA type. Those types live in modules that come and go, that vendors
 * replace and that may lack BTF, so user space works out the offsets. See driver.Path.
 */
struct path {
	s32 offsets[MAX_STEPS];
	u8 steps, size, index_field, index_shift;
	u16 index_stride;
};

/* Indexes into a table's paths. Without a length the range is a page. */
struct range { u8 address, length; };

struct table {
	struct path paths[MAX_FIELDS];
	struct range ranges[MAX_RANGES];
	u8 path_count, range_count;
};

/* See driver.OnDemandPaths. */
struct odp_paths {
	struct path owner, mm, driver, page_shift, list, parent;
	u64 held;
};

#define DEVICE_LIMITS 7

/* See driver.LimitPaths. */
struct limit_paths {
	struct path device, most[DEVICE_LIMITS];
	u32 cgroup_device;
};

/* See driver.Core. */
struct core {
	struct path type, object, user_handle, handle, file, device, driver;
	struct path file_driver, attrs_file, attrs_request, umem_address, umem_length;
	u32 device_name, file_idr;
	struct odp_paths odp;
	struct limit_paths limits;
};

struct object {
	u64 uobject, file, user_handle;
	u64 values[MAX_FIELDS];
	u32 type, driver;
	u32 table;	/* 0 for none */
	u32 special;	/* the number of the uverbs node */
	u8 device[64];
	u32 handle;	/* by which commands name it */
};

/* An RDMA object was created, resized or registered again. */
struct commit_record {
	struct head head;
	struct object object;
};

#define PROVIDER_BYTES 1024
#define MAX_LISTS 8

/* An array that a provider's struct points at, and its first word, which may point at another. */
struct list { u64 address, first; };

/* The provider's own struct for an object, and the memory around its ibv_context. */
struct provider_record {
	struct head head;
	u64 uobject;
	u8 object[PROVIDER_BYTES];
	u8 context[PROVIDER_BYTES];
	struct list lists[MAX_LISTS];
};

struct destroy_record {
	struct head head;
	u64 uobject;
};

struct unpin_record {
	struct head head;
	u64 umem;
	u64 pinned_pages;	/* before */
	u64 destroying;	/* the uobject that it goes with, or 0 */
};

struct pin_record {
	struct head head;
	u64 address, bytes, access;
	s64 result;	/* the umem, or a negative errno */
	u64 duration, faults;
	u64 limit, pinned_pages;
	bool frames_follow, in_user_namespace;
};

/* How to walk this machine's page tables. levels is 0 until user space has worked it out. */
struct paging {
	u64 direct_map;	/* the kernel's address for physical address 0 */
	u64 frame_mask;
	u64 table_mask, table_bits;	/* an entry points to a table if entry & table_mask == table_bits */
	u64 special;	/* set in the entry of a page that is not plain memory */
	u32 levels;
};

enum fault_event { EVENT_BEGIN, EVENT_MINOR, EVENT_MAJOR, EVENT_SWITCH, FAULT_EVENTS };

#define MAX_CPUS 1024

/* See budget.h. */
struct budget {
	u64 refilled;
	u32 spent;
};

struct cpu {
	u64 runs;	/* of the program that sees a fault begin */
	u64 slowest;
	struct budget faults, drops;
	u8 padding[16];
};

enum command {
	COMMAND_PEEK,
	COMMAND_SELF,
	COMMAND_SPAWN,
	COMMAND_INSPECT,
	COMMAND_ADOPT,
	COMMAND_CHILDREN_LACK_PROGRAM,
	COMMAND_FLUSH,
	COMMAND_MARK_DATA,
	COMMAND_MARK_CODE,
	COMMAND_NEXT_UVERBS,
	COMMAND_DESCRIBE,
	COMMAND_MARK_PINNED,
	COMMAND_SEND_FRAMES,
	COMMAND_FIRST_PAGE,
	COMMAND_NEXT_WAIT,
	COMMAND_SHARE_MARKS,
	COMMAND_FILTER_VIEW,
	COMMAND_EVENT_IN_USE,
};

enum outcome { OUTCOME_DONE, OUTCOME_GONE, OUTCOME_NO, OUTCOME_AGAIN };

struct task_facts {
	u64 mm, pgd;
	u64 cloning_since;	/* 0, or a time before which the clone call that it may be in did not begin */
	u32 map_count;
	u32 coverage;	/* a bit for each enum fault_event that runs on it */
	bool is_32_bit;
};

/* Memory that user space maps, because a map system call would suppress the fault programs. */
struct shared_memory {
	/* Written by user space. */
	struct paging paging;
	struct core core;
	u32 pid_level;
	u32 begin_program, end_program;
	u32 switch_program;	/* 0 if there is none */
	u32 attaching, reader_waiting;
	bool discover_execs, discover_rdma;
	bool warming;
	u64 cgroup_root;	/* the id of the cgroup at which candidates' paths start, or 0 for no paths */
	u8 table_of[MAX_DRIVERS][TYPE_SLOTS];
	struct table tables[MAX_TABLES];

	/* Answers to commands. */
	struct task_facts task;
	struct object object;
	struct filter_view view;
	u64 word;
	u8 page[4096];

	/* Written by the hooks. */
	u64 lost_faults, lost_records, no_room, unpaired, uring_advice;
	u64 uncovered_threads;	/* threads that began or ended without their fault events */
	u32 has_advice_tallies;	/* user space takes it back as it collects them */
	struct cpu cpus[MAX_CPUS] __attribute__((aligned(64)));
};
