package trace

import (
	"syscall"
	"time"
)

// Process says that a process came under the trace. A PID that is used again
// gets another Process. For a new child, TID is the parent's forking thread.
type Process struct {
	Header
	Parent   int
	Comm     string
	Cgroup   string
	Origin   Origin
	Duration time.Duration // of the fork
	Stack    *Stack        // of the fork, in the parent
}

// Exec says that a process replaced its program. Its mappings, advice and
// buffers end here, with no event of their own.
type Exec struct {
	Header
	Comm string
}

// Exit says that the last thread of a process ended. Its buffers end here,
// with no event of their own.
type Exit struct {
	Header
	Status int
	Signal syscall.Signal // what killed it, or 0
}

// Thread gives a thread's name, before the first fault that carries it.
type Thread struct {
	Header
	Comm string
}

// Signal says that a thread took a signal of the kind that a crash raises:
// SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT or SIGSYS.
type Signal struct {
	Header
	Signal  syscall.Signal
	Address uint64 // what was touched; 0 unless the kernel raised it
	Handled bool   // the process has a handler, and may live on
	Stack   *Stack
}

// Usage is the state of a live process, read when a trace finds it and again
// when the trace ends.
type Usage struct {
	Header
	MapCount     int
	PinnedBytes  uint64
	MemlockLimit uint64 // bytes, or [Unlimited]
	ForkSafe     bool   // RDMAV_FORK_SAFE or IBV_FORK_SAFE is on in its environment
}

// Unlimited is the memlock limit of a process that has none.
const Unlimited = ^uint64(0)
