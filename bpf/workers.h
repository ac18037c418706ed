// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The kernel's workers, which act on the memory of other processes. */
#pragma once

#include "kernel.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct worker___work { void *current_func; char desc[24]; };
struct kthread___work { void *data; };
struct task_struct___worker { void *worker_private; };
/* Up to Linux 5.16. */
struct task_struct___old_worker { int *set_child_tid; };
struct mm_struct___users { atomic_t mm_users; };

#pragma clang attribute pop

#define PF_WORKER_OF_RING 0x10	/* PF_IO_WORKER */
#define PF_WORKER_OF_QUEUE 0x20	/* PF_WQ_WORKER */

/* The function that the current worker runs or, before Linux 5.15, its queue. */
static __always_inline void name_work(u8 *name, const u32 size)
{
	static const char symbol[] = "%ps";
	struct task_struct___worker *task = (void *)bpf_get_current_task();
	struct kthread___work *kthread;
	struct worker___work *worker;
	u64 function;

	if (bpf_core_field_exists(task->worker_private))
		kthread = BPF_CORE_READ(task, worker_private);
	else
		kthread = (void *)BPF_CORE_READ((struct task_struct___old_worker *)task, set_child_tid);
	worker = BPF_CORE_READ(kthread, data);
	function = (u64)BPF_CORE_READ(worker, current_func);
	if (HAS_DIRECT_READS)
		bpf_snprintf((char *)name, size, symbol, &function, sizeof(function));
	else
		bpf_probe_read_kernel_str(name, size, &worker->desc);
}
