package trace

import "time"

// Start opens a stream.
type Start struct {
	Header
	Wall    time.Time
	Version string // of the qtrace that traced
	Mode    Mode
	Rank    int // in an MPI or Slurm job; -1 outside one
	Latency bool
	Hooks   Mechanism // what watches the memory calls
	Host    Host
}

// Host describes the traced machine.
type Host struct {
	Name        string
	Kernel      string
	Arch        string
	PageSize    uint64
	THP         string // the mode of transparent huge pages, as sysfs words it
	MaxMapCount int    // vm.max_map_count
	CopyOnFork  Answer // whether fork gives the child its own copy of pinned pages
}

// Stop closes a stream.
type Stop struct {
	Header
	// Status is the command's exit status, or 128 plus the signal that killed
	// it. It is -1 where there was no command, or it had not ended.
	Status int
}

// Device describes an RDMA device before the first buffer that names it.
type Device struct {
	Header
	Name   string
	Driver string
	Node   int // NUMA node; -1 if unknown
}

// Library says that a process uses libibverbs or an RDMA provider.
type Library struct {
	Header
	Path     string
	BuildID  string
	Provider bool // false for libibverbs itself
}

// Loss counts what happened and is not in the stream. Losses add up, and any
// makes the trace incomplete.
type Loss struct {
	Header
	Faults uint64
	Others uint64 // calls, RDMA objects and changes in a process's life
	Reason string // the same words for the same cause
}

// Notice is something that a reader of the report must know.
type Notice struct {
	Header
	Text       string
	Warning    bool // list it among the warnings
	Incomplete bool // faults or buffers may be missing because of it
}
