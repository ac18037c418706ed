// Package probes traces processes with eBPF, and turns what the kernel reports
// into the events of package trace.
//
// [Run] and [Attach] start a [Session], and [Session.Stream] delivers its
// events. [List] takes one look at the present. All three need root, or
// CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE. Nothing is written to a traced
// process and nothing outlives the caller, however it ends.
package probes
