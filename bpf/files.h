// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The file behind a mapping. The process may be gone before user space could look in /proc. */
#pragma once

#include "ring.h"

#define HUGETLBFS_MAGIC 0x958458f6

/* The steps of a path that may follow those in its file_record. */
#define MORE_STEPS 224

/*
 * The parts of one step toward the root of the mount namespace, as d_path takes it. They take only
 * numbers, and the loops have one way on, or an old verifier would need a turn for each way.
 */
static __always_inline bool is_mount_root(u64 dentry, u64 mount)
{
	return dentry == (u64)BPF_CORE_READ((struct mount *)mount, mnt.mnt_root);
}

/* The name that the step leaves behind, 0 if it only crosses a mount point, and -1 at the root. */
__noinline s64 name_of_step(u64 dentry, u64 mount)
{
	if (is_mount_root(dentry, mount))
		return (u64)BPF_CORE_READ((struct mount *)mount, mnt_parent) == mount ? -1 : 0;
	return (s64)BPF_CORE_READ((struct dentry *)dentry, d_name.name);
}

__noinline u64 dentry_after_step(u64 dentry, u64 mount)
{
	u64 parent = (u64)BPF_CORE_READ((struct dentry *)dentry, d_parent);

	if (is_mount_root(dentry, mount))
		return (u64)BPF_CORE_READ((struct mount *)mount, mnt_mountpoint);
	/* A memfd is its own parent, and is not under its mount's root. */
	return parent == dentry ? (u64)BPF_CORE_READ((struct mount *)mount, mnt.mnt_root) : parent;
}

__noinline u64 mount_after_step(u64 dentry, u64 mount)
{
	return is_mount_root(dentry, mount) ? (u64)BPF_CORE_READ((struct mount *)mount, mnt_parent) : mount;
}

/* Returns whether there was room. A name that cannot be read adds nothing. */
static __always_inline bool copy_name(struct names *names, u64 name)
{
	u64 used = names->used, failed;
	s64 length;

	barrier_var(used);
	if (used >= PATH_BYTES)
		return false;
	length = bpf_probe_read_kernel_str(names->text + used, 256, (void *)name);
	failed = length >> 63;
	barrier_var(failed);
	names->used = used + (length & ~failed);
	return true;
}

/* A name of 0 is a step that only crosses a mount point. */
__noinline int send_folder(u64 name, u32 pid, u32 tid)
{
	struct folder_record *record = name ? open_record(RECORD_FOLDER, sizeof(*record), ROOM_CALLS, pid, tid) : NULL;

	if (record) {
		bpf_probe_read_kernel_str(record->name, sizeof(record->name), (void *)name);
		bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	}
	return 0;
}

__noinline int send_file(struct thread *thread, u64 pointer, bool urgent)
{
	struct file *file = (struct file *)pointer;
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	struct super_block *super = BPF_CORE_READ(inode, i_sb);
	u64 dentry = (u64)BPF_CORE_READ(file, f_path.dentry);
	u64 mount = (u64)container(BPF_CORE_READ(file, f_path.mnt), struct mount, mnt);
	struct file_record *record;

	if (!thread || !file)
		return 0;
	record = open_record(RECORD_FILE, sizeof(*record), ROOM_CALLS, thread->pid, thread->tid);
	if (!record)
		return 0;
	record->inode = BPF_CORE_READ(inode, i_ino);
	record->generation = BPF_CORE_READ(inode, i_generation);
	record->special = BPF_CORE_READ(inode, i_rdev);
	record->device = BPF_CORE_READ(super, s_dev);
	record->huge_page = BPF_CORE_READ(super, s_magic) == HUGETLBFS_MAGIC ? BPF_CORE_READ(super, s_blocksize) : 0;
	record->is_uverbs = thread->mapped_uverbs;
	record->dont_copy = thread->dont_copy;
	record->driver = thread->driver;
	record->path.used = 0;
	for (u32 i = 0; i < MAX_DEPTH; i++) {
		s64 name = name_of_step(dentry, mount);
		u64 left = dentry;

		if (name == -1 || !copy_name(&record->path, name))
			break;
		dentry = dentry_after_step(left, mount);
		mount = mount_after_step(left, mount);
	}
	/* The reader gets these after the file's record, which was reserved first. */
	for (u32 i = 0; i < MORE_STEPS; i++) {
		s64 name = name_of_step(dentry, mount);
		u64 left = dentry;

		if (name == -1)
			break;
		send_folder(name, thread->pid, thread->tid);
		dentry = dentry_after_step(left, mount);
		mount = mount_after_step(left, mount);
	}
	if (urgent)
		send_now(record);
	else
		send(record);
	return 0;
}
