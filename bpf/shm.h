// SPDX-License-Identifier: GPL-2.0 OR MIT
/* System V shared memory. */
#pragma once

#include "xarray.h"

#define IPC_SHM_IDS 2

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct idr { struct xarray idr_rt; };
struct ipc_ids { struct idr ipcs_idr; };
struct ipc_namespace { struct ipc_ids ids[3]; };
struct nsproxy { struct ipc_namespace *ipc_ns; };
struct task_struct___ipc { struct nsproxy *nsproxy; };
struct kern_ipc_perm { int id; };
struct shmid_kernel { struct kern_ipc_perm shm_perm; struct file *shm_file; };
#pragma clang attribute pop

/* The file of a segment of the current process's namespace, or 0. */
__noinline u64 segment_file(u32 id)
{
	struct ipc_namespace *space;
	struct shmid_kernel *segment;

	if (!bpf_core_type_exists(struct shmid_kernel))
		return 0;
	space = BPF_CORE_READ((struct task_struct___ipc *)bpf_get_current_task(), nsproxy, ipc_ns);
	/* An id's index has 15 bits, or 24 with the boot option ipcmni_extend. */
	for (u32 bits = 15; bits <= 24; bits += 9) {
		segment = (void *)xarray_entry(&space->ids[IPC_SHM_IDS].ipcs_idr.idr_rt, id & ((1 << bits) - 1));
		if (segment && BPF_CORE_READ(segment, shm_perm.id) == id)
			return (u64)BPF_CORE_READ(segment, shm_file);
	}
	return 0;
}
