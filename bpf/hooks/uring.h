// SPDX-License-Identifier: GPL-2.0 OR MIT
/* madvise through io_uring passes no hook of calls.h. It is counted, so that the report can say so. */
#pragma once

#include "state.h"

#define IORING_OP_MADVISE 25

/* A thread that polls for submissions belongs to the process too. */
static __always_inline int count_uring_advice(void)
{
	if (this_process())
		__sync_fetch_and_add(&shared.uring_advice, 1);
	return 0;
}

SEC("fentry") int uring_fentry(u64 *context) { return count_uring_advice(); }
SEC("kprobe") int uring_kprobe(struct pt_regs *regs) { return count_uring_advice(); }

static __always_inline int on_submission(u64 request)
{
	if (!bpf_core_field_exists(struct io_kiocb, opcode))
		return 0;
	return BPF_CORE_READ((struct io_kiocb *)request, opcode) == IORING_OP_MADVISE ? count_uring_advice() : 0;
}

/* These run for every request on the host. A kernel has one or the other. */
SEC("raw_tp/io_uring_submit_req")
int on_uring_req(u64 *context) { return on_submission(context[0]); }

/* The request became the first argument in Linux 6.0, which also brought this type. */
SEC("raw_tp/io_uring_submit_sqe")
int on_uring_sqe(u64 *context)
{
	u64 first = context[0], second = context[1];

	/* The verifier would refuse one load from an address that depends on the type. */
	barrier_var(first);
	barrier_var(second);
	return on_submission(bpf_core_type_exists(struct io_cmd_data) ? first : second);
}
