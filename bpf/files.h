// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The file behind a mapping. The process may be gone before user space could look in /proc. */
#pragma once

#include "ring.h"

#define HUGETLBFS_MAGIC 0x958458f6

struct path_position {
	struct dentry *dentry;
	struct mount *mount;
};

/*
 * Takes one step toward the root of the mount namespace, as d_path does. It returns the name that
 * it left behind, 0 if it only crossed a mount point, and -1 at the root.
 */
__noinline s64 step_to_parent(struct path_position *at)
{
	struct dentry *dentry, *parent;
	struct mount *mount;

	if (!at)
		return -1;
	dentry = at->dentry;
	mount = at->mount;
	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		at->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		at->mount = BPF_CORE_READ(mount, mnt_parent);
		return at->mount == mount ? -1 : 0;
	}
	/* A memfd is its own parent, and is not under its mount's root. */
	parent = BPF_CORE_READ(dentry, d_parent);
	at->dentry = parent == dentry ? BPF_CORE_READ(mount, mnt.mnt_root) : parent;
	return (s64)BPF_CORE_READ(dentry, d_name.name);
}

/* Returns whether there was room. */
__noinline bool copy_name(struct names *names, u64 name)
{
	u32 used;
	long length;

	if (!names || !name)
		return false;
	used = names->used;
	if (used >= PATH_BYTES)
		return false;
	length = bpf_probe_read_kernel_str(names->text + used, 256, (void *)name);
	if (length > 0)
		names->used = used + length;
	return length > 0;
}

__noinline int send_file(struct thread *thread, u64 pointer, bool urgent)
{
	struct file *file = (struct file *)pointer;
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	struct super_block *super = BPF_CORE_READ(inode, i_sb);
	struct path_position at = {
		BPF_CORE_READ(file, f_path.dentry),
		container(BPF_CORE_READ(file, f_path.mnt), struct mount, mnt),
	};
	struct file_record *record;

	if (!thread || !file)
		return 0;
	record = open_record(RECORD_FILE, sizeof(*record), ROOM_CALLS, thread->pid, thread->tid);
	if (!record)
		return 0;
	record->inode = BPF_CORE_READ(inode, i_ino);
	record->special = BPF_CORE_READ(inode, i_rdev);
	record->device = BPF_CORE_READ(super, s_dev);
	record->huge_page = BPF_CORE_READ(super, s_magic) == HUGETLBFS_MAGIC ? BPF_CORE_READ(super, s_blocksize) : 0;
	record->is_uverbs = thread->mapped_uverbs;
	record->dont_copy = thread->dont_copy;
	record->driver = thread->driver;
	record->path.used = 0;
	for (u32 i = 0; i < MAX_DEPTH; i++) {
		s64 name = step_to_parent(&at);

		if (name == -1)
			break;
		copy_name(&record->path, name);
	}
	if (urgent)
		send_now(record);
	else
		send(record);
	return 0;
}
