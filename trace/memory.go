package trace

import (
	"syscall"
	"time"
)

// Fault is one page fault on the CPU, as perf's page-faults event counts them.
type Fault struct {
	Header
	Address  uint64
	Duration time.Duration // 0 without latency, or if the fault failed
	Cause    Cause
	Verb     Verb   // the data-path verb that it happened in, if any
	Control  bool   // it happened in a call that creates, modifies or destroys an RDMA object
	Code     bool   // it paged in an executable mapping
	Mapping  string // a path, "[heap]", "[stack]", "[anon]", or "" if unknown
	Stack    *Stack // nil past the rate budget
}

// Tally counts faults that were past the rate budget and have no [Fault].
// None of them was in a named buffer or in a provider's code. Tallies add up.
type Tally struct {
	Header
	Faults uint64
}

// Map says that a range was mapped, or found mapped. Whatever lay there before
// has had its [Unmap]. A heap that grows gets a Map for the new part.
type Map struct {
	Header
	Range
	Name     string // as in [Fault.Mapping]
	Shared   bool
	PageSize uint64 // of a hugetlb mapping; otherwise 0
	DontFork bool   // already kept from children, by advice that came before the trace or by the driver
	Found    bool   // it was there before the trace; neighbours may have merged into it
	MapCount int    // of the process, afterwards
}

// Unmap says that a range lost its pages and its advice. A [Move] follows if
// mremap took them elsewhere.
type Unmap struct {
	Header
	Range
	Call  Call
	Stack *Stack // only in a process that has buffers
}

// Move says that mremap moved the pages and advice of From to To. It comes
// after the Unmap of From and the Map of To.
type Move struct {
	Header
	From, To Range
}

// MapFailure is an mmap, mremap or brk call that failed with ENOMEM.
type MapFailure struct {
	Header
	Call     Call
	Bytes    uint64
	MapCount int
	Stack    *Stack
}

// Advise is one madvise call, or one range of a process_madvise call.
type Advise struct {
	Header
	Range
	Advice   Advice
	Call     Call
	Target   int // the process whose memory it is: PID, but for process_madvise
	Errno    syscall.Errno
	Duration time.Duration
	MapCount int // of the caller, afterwards
	Stack    *Stack
}

// Populate counts the faults that the kernel took by itself to fill a range.
// It follows the [Map] or [Advise] of the same call. For mlockall the range is
// empty.
type Populate struct {
	Header
	Range
	Call     Call
	Faults   uint64
	Duration time.Duration
}

// Pin is one attempt to pin a range for a device. It comes before the [Buffer]
// that it serves.
type Pin struct {
	Header
	Range
	Faults       uint64
	Duration     time.Duration
	Writable     bool
	Errno        syscall.Errno
	MemlockLimit uint64 // bytes, or [Unlimited]; CAP_IPC_LOCK counts as no limit
	PinnedBytes  uint64 // by the process, afterwards
	Stack        *Stack // only where it failed
}
