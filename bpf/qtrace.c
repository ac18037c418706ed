// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The one object that holds every program. Package probes loads those that the kernel grants. */
#include "calls.h"
#include "commands.h"
#include "faults.h"
#include "life.h"
#include "rdma.h"
#include "uring.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* bpf2go finds a type only if a global mentions it. */
union {
	struct stack stack;
	struct fault_record fault;
	struct tally_record tally;
	struct call_record call;
	struct vector_record vector;
	struct file_record file;
	struct announcement_record announcement;
	struct fork_record fork;
	struct exec_record exec;
	struct exit_record exit;
	struct signal_record signal;
	struct uncovered_record uncovered;
	struct candidate_record candidate;
	struct object_record object;
	struct provider_record provider;
	struct end_record end;
	struct pin_record pin;
	enum fault_flag fault_flag;
	enum fault_event fault_event;
	enum command command;
	enum outcome outcome;
} exported_types;
