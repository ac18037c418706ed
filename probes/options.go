package probes

import (
	"os"
	"syscall"
	"time"

	"qtrace/trace"
)

// Options say how to trace. The zero value is the cheapest way.
type Options struct {
	// Latency times each fault, which doubles its cost. Without it a fault on a
	// page that was already there has no known cause.
	Latency bool
	// EveryFault gives each fault an event of its own, or counts it as lost. Without
	// it, a flood of faults outside any buffer or verb is summed up in a [trace.Tally].
	EveryFault bool
	// Hooks forces one mechanism for the hooks other than those on faults.
	// Tracepoints serve only the memory calls, and the RDMA hooks then take what they can get.
	Hooks trace.Mechanism
	// BTF is a directory with the BTF of modules that were built without it.
	BTF string
	// DebugDirs are more places for separate debug files. Each is searched with the folders
	// below it, for a file with the program's build ID or the name in its debug link.
	DebugDirs []string
	// RingBytes is the size of the kernel's buffer for events: a power of two,
	// and at least a page. 0 means [DefaultRingBytes].
	RingBytes int
	// Delay is how long an event may wait in that buffer. 0 means half a second.
	Delay time.Duration
	// Warm, if not nil, has a session warm each buffer as it appears, and again after a fork. [List] ignores it.
	Warm *WarmOptions
	// Tick, if not nil, is called by [Session.Stream] between events, about once
	// in each Delay, whether or not there are any.
	Tick func()
	// CountLosses, if not nil, is asked before each Tick whether all that was lost so far must be
	// in the stream by then. Otherwise the faults that the kernel skipped are counted every 30 seconds.
	CountLosses func() bool
	// Version goes into [trace.Start].
	Version string
}

// DefaultRingBytes is the size of the ring unless [Options] give another.
const DefaultRingBytes = 16 << 20

// Command is a program for [Run] to start.
type Command struct {
	// Args holds the program, which is looked up in PATH, and its arguments.
	// A script without #! is run by /bin/sh.
	Args []string
	// Duration, if above 0, ends the trace after that time, though the command still
	// runs. The trace then covers a span of time, as one of [Attach] does.
	Duration time.Duration
	// Env is the environment; nil means the caller's.
	Env []string
	// Each of these that is nil is the caller's own.
	Stdin, Stdout, Stderr *os.File
	// Credential, if not nil, is the user to run as.
	Credential *syscall.Credential
}

// Target selects processes for [Attach]. Descendants, present and future, are
// traced with them.
//
// With PIDs alone the session ends when those processes have. The other fields
// keep finding new processes, so the session ends only with its context.
// Where several of those are set, a process must match them all.
type Target struct {
	PIDs []int
	// Name is a command's name, as in /proc/PID/comm.
	Name string
	// Cgroup is a group of cgroup v2, with those below it: a path as in
	// /proc/PID/cgroup, or the same under /sys/fs/cgroup.
	Cgroup string
	// Pods are Kubernetes pods, each as NAME, NAMESPACE/NAME or a UID, and Jobs are Slurm jobs,
	// each as JOB or JOB.STEP. One in which no process is found makes the trace incomplete.
	Pods, Jobs []string
	// All selects the processes that use RDMA or announce buffers.
	All bool
}
