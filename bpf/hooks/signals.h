// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The signals that a crash raises, those that end a process, and those that interrupt a fault. */
#pragma once

#include "waits.h"

/* SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS. */
#define CRASH_SIGNALS (1U << 4 | 1U << 6 | 1U << 7 | 1U << 8 | 1U << 11 | 1U << 31)

/* By default these stop a process or are ignored: SIGCHLD to SIGURG, and SIGWINCH. */
#define HARMLESS_SIGNALS (0x7fU << 17 | 1U << 28)

struct signal_record {
	struct head head;
	u64 address;
	u32 signal;
	bool handled;
};

/* The arguments are the signal, its kernel_siginfo and its k_sigaction. */
SEC("raw_tp/signal_deliver")
int on_signal(u64 *context)
{
	struct { s32 number, error, code; u64 address; } info;
	struct signal_record *record;
	struct process *process;
	struct thread *thread;
	u32 signal = context[0];
	bool crash = signal < 32 && CRASH_SIGNALS >> signal & 1;
	bool fatal = !kernel_word(context[2]) && !(signal < 32 && HARMLESS_SIGNALS >> signal & 1);

	if (!(process = this_process()))
		return 0;
	/* SIGKILL comes with no kernel_siginfo, and the read then gives zeros. */
	bpf_probe_read_kernel(&info, sizeof(info), (void *)context[1]);
	thread = known_thread();
	if (thread)
		interrupt_fault(process, thread, signal, crash && info.code > 0);
	if (fatal) {
		send_last_frames(process);
		note_ending(process);
	}
	if (!crash)
		return 0;
	record = open_with_stack(RECORD_SIGNAL, sizeof(*record), DEEP, ROOM_RARE_STACKS, ROOM_CALLS,
				 process->pid, visible_tid(current()));
	if (!record)
		return 0;
	record->signal = signal;
	record->address = info.code > 0 ? info.address : 0;
	record->handled = kernel_word(context[2]) != 0;
	send(record);
	return 0;
}
