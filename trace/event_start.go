package trace

import (
	"time"

	"qtrace/internal/fields"
)

// Start opens a stream. Its time, 0, is when the probes had become live.
type Start struct {
	Header
	Wall    time.Time
	Version string // of the qtrace that traced
	Mode    Mode
	Rank    int // in an MPI or Slurm job; -1 outside one
	Latency bool
	Hooks   Mechanism // what watches the memory calls
	Host    Host
	// PageTables says whether they could be read, for causes and residency. Format 1 does not say.
	PageTables Answer
	// StuckFaults says that the trace watches for faults that never end.
	StuckFaults bool
	// ControlCalls says that the trace has [Control], [Holding] and [Unpin] events for what happens in it.
	ControlCalls bool
	// Operations says that each memory call and fork has an [Operation], if Hooks watch them.
	Operations bool
	// FaultCost is what the quickest kind of fault cost a thread with the probes on, by its own clock, or 0 if
	// that is not known. Most of it lies outside a [Fault]'s Duration: the way into the kernel and back, and the probes.
	FaultCost time.Duration
}

// Host describes the traced machine.
type Host struct {
	Name        string
	Kernel      string
	Arch        string
	PageSize    uint64
	THP         string // the mode of transparent huge pages, as sysfs shows it
	MaxMapCount int    // vm.max_map_count
	CopyOnFork  Answer // whether fork gives the child its own copy of pinned pages
	// CopiesSmallPages says that it does for all but hugetlb pages, although CopyOnFork is [No], as on Linux 5.10.
	CopiesSmallPages bool
}

func (e *Start) describe(l *fields.List) string {
	l.Text("wall", e.Wall.Format(time.RFC3339Nano))
	l.Text("mode", e.Mode.String())
	l.Text("host", e.Host.Name)
	l.Number("rank", e.Rank)
	l.Text("kernel", e.Host.Kernel)
	l.Text("arch", e.Host.Arch)
	l.Count("page_size", e.Host.PageSize)
	l.Text("thp", e.Host.THP)
	l.Text("hooks", e.Hooks.String())
	l.Flag("latency", e.Latency)
	l.Text("version", e.Version)
	if e.PageTables != Unknown {
		l.Text("page_tables", e.PageTables.String())
		l.Flag("stuck_faults", e.StuckFaults)
	}
	if e.FaultCost > 0 {
		l.Duration("fault_cost", e.FaultCost)
	}
	return "start"
}

func (e *Start) code(c *codec) {
	c.wall(&e.Wall)
	c.texts(&e.Version, &e.Host.Name, &e.Host.Kernel, &e.Host.Arch, &e.Host.THP)
	integers(c, &e.Rank, &e.Host.MaxMapCount)
	integers(c, &e.Host.PageSize)
	decisive(c, &e.Mode, modeNames)
	label(c, &e.Hooks)
	label(c, &e.Host.CopyOnFork)
	c.flags(&e.Latency)
	c.endOfFormat1()
	label(c, &e.PageTables)
	c.flags(&e.StuckFaults)
	c.flags(&e.Host.CopiesSmallPages)
	c.flags(&e.ControlCalls)
	c.flags(&e.Operations)
	integers(c, &e.FaultCost)
}
