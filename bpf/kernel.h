// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The parts of the kernel's own types that the programs read. CO-RE finds each field by name, so
 * order and omissions do not matter. RDMA types are not here: see struct path in records.h.
 */
#pragma once

#include <stdbool.h>

typedef unsigned char u8, __u8;
typedef unsigned short u16, __u16, __be16;
typedef unsigned int u32, __u32, __be32, __wsum;
typedef unsigned long long u64, __u64;
typedef int s32, __s32;
typedef long long s64, __s64;

enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_PERCPU_ARRAY = 6, BPF_MAP_TYPE_RINGBUF = 27 };
enum { BPF_NOEXIST = 1 };
enum { BPF_RB_NO_WAKEUP = 1, BPF_RB_FORCE_WAKEUP = 2 };
enum { BPF_RB_AVAIL_DATA = 0 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#ifdef __TARGET_ARCH_x86
struct pt_regs { unsigned long r14, bp, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, sp; };
#else
struct pt_regs { u64 regs[31], sp, pc; s32 syscallno; };
#endif

struct list_head { struct list_head *next; };
struct hlist_node { struct hlist_node *next; };
struct hlist_head { struct hlist_node *first; };
typedef struct { int counter; } atomic_t;
typedef struct { s64 counter; } atomic64_t;

struct timespec64 { s64 tv_sec; };
struct upid { int nr; };
struct pid { unsigned int level; struct hlist_head tasks[4]; struct upid numbers[1]; };
struct rlimit { unsigned long rlim_cur; };
struct signal_struct {
	atomic_t live;
	int group_exit_code;
	unsigned long min_flt, maj_flt, maxrss;
	struct pid *pids[4];
	struct rlimit rlim[16];
};
struct user_namespace { int level; };
struct cred { struct {} cap_effective; struct user_namespace *user_ns; };

struct qstr { const unsigned char *name; };
struct dentry { struct dentry *d_parent; struct qstr d_name; };
struct vfsmount { struct dentry *mnt_root; };
struct mount { struct mount *mnt_parent; struct dentry *mnt_mountpoint; struct vfsmount mnt; };
struct super_block { unsigned long s_magic, s_blocksize; u32 s_dev; };
struct inode { struct super_block *i_sb; unsigned long i_ino; s64 i_size; u16 i_mode; u32 i_rdev, i_generation; void *i_private; };
struct proc_inode { struct pid *pid; struct inode vfs_inode; };
struct xarray { void *xa_head; };
struct address_space { struct xarray i_pages; };
struct file {
	struct { struct vfsmount *mnt; struct dentry *dentry; } f_path;
	struct inode *f_inode;
	struct address_space *f_mapping;
	void *private_data;
};
struct fdtable { unsigned int max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };

struct kernfs_node { const char *name; u64 id; };
struct cgroup_subsys_state { struct cgroup *cgroup; struct cgroup_subsys_state *parent; };
struct cgroup { struct cgroup_subsys_state self; struct kernfs_node *kn; };
struct css_set { struct cgroup *dfl_cgrp; };

struct io_kiocb { u8 opcode; };
struct io_cmd_data { struct file *file; };

struct xa_node { unsigned char shift; void *slots[64]; };

struct vm_area_struct { unsigned long vm_start, vm_end, vm_flags; };
struct mm_struct {
	void *pgd;
	int map_count;
	unsigned long task_size, start_code, start_brk, brk, start_stack;
	atomic64_t pinned_vm;
	struct file *exe_file;
};

struct bpf_prog_aux { u32 id; };
struct bpf_prog { struct bpf_prog_aux *aux; };
enum perf_event_state { PERF_EVENT_STATE_INACTIVE };
struct perf_event_attr { u64 config; };
struct perf_event {
	struct list_head event_entry, child_list;
	enum perf_event_state state;
	struct perf_event_attr attr;
	struct bpf_prog *prog;
};
struct perf_event_context { struct list_head event_list; };

struct task_struct {
	void *stack;
	unsigned int flags;
	int tgid, exit_code;
	unsigned long min_flt, maj_flt;
	u64 start_time;
	struct task_struct *group_leader;
	char comm[16];
	struct mm_struct *mm;
	struct pid *thread_pid;
	struct hlist_node pid_links[4];
	const struct cred *cred;
	struct css_set *cgroups;
	struct files_struct *files;
	struct signal_struct *signal;
	struct perf_event_context *perf_event_ctxp;
};

/* Up to Linux 6.1 a task has two perf contexts, and software events are in the second. */
struct task_struct___two_contexts { struct perf_event_context *perf_event_ctxp[2]; };

#pragma clang attribute pop

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#define PF_EXITING 0x4
#define PIDTYPE_TGID 1

#define container(pointer, type, member) ((type *)((void *)(pointer) - bpf_core_field_offset(type, member)))

/* Reads a word of kernel memory, or 0 where there is none. */
static __always_inline u64 kernel_word(u64 address)
{
	u64 word;

	bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
	return word;
}

/* The verifier knows some words as pointers, and a global function takes only numbers. */
static __always_inline u64 scalar(u64 pointer)
{
	return kernel_word((u64)&pointer);
}

/* As scalar, at no cost, for a pointer that was read directly. The verifier takes its negation for a number. */
static __always_inline u64 as_number(void *pointer)
{
	u64 number = (u64)pointer;

	asm volatile("%0 = -%0; %0 = -%0" : "+r"(number));
	return number;
}

/* An index below a power of two. The compiler would drop a mask that only the verifier needs. */
static __always_inline u64 below(u64 index, const u64 limit)
{
	barrier_var(index);
	return index & (limit - 1);
}

static __always_inline u64 user_word(u64 address)
{
	u64 word;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/*
 * From Linux 5.15 the current task and its registers can be read directly. The answer is fixed as
 * a program is loaded, and the verifier drops the other branch.
 */
enum bpf_func_id { BPF_FUNC_task_pt_regs };
#define HAS_DIRECT_READS bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs)

/* Reads a field of current() or user_regs(). */
#define DIRECT(pointer, field) (HAS_DIRECT_READS ? (pointer)->field : BPF_CORE_READ(pointer, field))

static __always_inline struct task_struct *current(void)
{
	return HAS_DIRECT_READS ? bpf_get_current_task_btf() : (void *)bpf_get_current_task();
}

/*
 * From Linux 6.2 any address can be read directly too, and a bad one gives 0. That saves three calls
 * for each word, and calls are most of what a hook costs. User space settles HAS_CASTS; see casts.go.
 * Each use makes a program slower to load, so these are only for what runs often.
 */
extern void *bpf_rdonly_cast(const void *address, u32 type) __ksym __weak;
#define HAS_CASTS (bpf_rdonly_cast != NULL)
#define CAST(type, address) ((type *)bpf_rdonly_cast((void *)(address), bpf_core_type_id_kernel(type)))

/* As BPF_CORE_READ, for one field. */
#define QUICK(type, pointer, field) (HAS_CASTS ? CAST(type, pointer)->field : BPF_CORE_READ((type *)(pointer), field))

/* As kernel_word. */
static __always_inline u64 quick_word(u64 address)
{
	return HAS_CASTS ? CAST(struct timespec64, address)->tv_sec : kernel_word(address);
}

/* The verifier searches all of the kernel's types for each pointer that is read from current(), but not from a cast. */
static __always_inline struct mm_struct *own_mm(void)
{
	return HAS_CASTS ? CAST(struct task_struct, bpf_get_current_task_btf())->mm : DIRECT(current(), mm);
}

/* Reads a field of the current thread's address space. */
#define OWN_MM(field) DIRECT(own_mm(), field)

/* Where user_regs() lie in a kernel stack. See find_user_regs. */
u64 user_regs_offset SEC(".bss");

/* The registers with which this thread entered the kernel. */
static __always_inline struct pt_regs *user_regs(void)
{
	if (HAS_CASTS)
		return CAST(struct pt_regs, as_number(bpf_get_current_task_btf()->stack) + user_regs_offset);
	return HAS_DIRECT_READS ? (void *)bpf_task_pt_regs(current()) : BPF_CORE_READ(current(), stack) + user_regs_offset;
}

static __always_inline struct file *open_file(struct task_struct *task, u32 fd)
{
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);

	if (fd >= BPF_CORE_READ(table, max_fds))
		return NULL;
	return (struct file *)kernel_word((u64)(BPF_CORE_READ(table, fd) + fd));
}

/* Unlike the perf events, these counters include what the kernel faults in by itself. */
static __always_inline u64 fault_counter(struct task_struct *task)
{
	return BPF_CORE_READ(task, min_flt) + BPF_CORE_READ(task, maj_flt);
}

static __always_inline u64 own_faults(void)
{
	struct task_struct *task = current();

	return DIRECT(task, min_flt) + DIRECT(task, maj_flt);
}
