package report

import (
	"time"

	"qtrace/trace"
)

// Comparison says what changed between two reports. No list in it is nil.
//
// With repeats, Measures, Regressions and the findings are from all runs, and the
// other figures from the run of each side that has the median of data-path faults.
type Comparison struct {
	Schema      int          `json:"schema"`
	Complete    bool         `json:"complete"` // both reports are
	Failure     string       `json:"failure"`  // how either program failed to do its work, or ""
	Warnings    []string     `json:"warnings"` // reasons to distrust the comparison
	Datapath    Change       `json:"datapath"` // of [Report.DatapathFaults]
	Total       KindChange   `json:"total"`    // over all buffers; its Kind is KindNone
	Kinds       []KindChange `json:"kinds"`
	Verbs       []VerbChange `json:"verbs"`       // on any memory
	Regressions []string     `json:"regressions"` // each kind and verb with more data-path faults
	Remaining   []Finding    `json:"remaining"`   // the findings of After
	// PeakMemory is the highest [Process.PeakBytes] among the processes with buffers; 0 if it is not known.
	PeakMemory Change `json:"peak_memory"`
	// BuffersDiffer says that the runs name different numbers of buffers, so
	// that a change in their resident bytes is no saving and no cost.
	BuffersDiffer bool `json:"buffers_differ"`

	Runs   Change    `json:"runs"`
	Warmed BothSides `json:"warmed"` // see [Report.Warmed]
	// Measures has each quantity that both sides could show and that was not 0 throughout.
	Measures []Measure `json:"measures"`
	// Leading names those that changed by enough to mention, the most important first.
	Leading []Quantity    `json:"leading"`
	Owners  []OwnerChange `json:"owners"` // empty unless both sides have owners

	New       []Finding          `json:"new_findings"` // not there before, or less severe
	Resolved  []Finding          `json:"resolved_findings"`
	Undecided []UndecidedFinding `json:"undecided_findings"`

	Before     *Report   `json:"-"`
	After      *Report   `json:"-"`
	BeforeRuns []*Report `json:"-"` // Before is one of them
	AfterRuns  []*Report `json:"-"`
}

// BothSides says of which sides something is true.
type BothSides struct {
	Before bool `json:"before"`
	After  bool `json:"after"`
}

// UndecidedFinding is on one side only, but the other could not have shown it.
type UndecidedFinding struct {
	Finding
	InAfter bool   `json:"in_after"`
	Why     string `json:"why"`
}

// Change is a count before and after.
type Change struct {
	Before uint64 `json:"before"`
	After  uint64 `json:"after"`
}

// VerbChange is the faults inside one verb, before and after.
type VerbChange struct {
	Verb trace.Verb `json:"verb"`
	Change
}

// KindChange is the buffers of one kind, before and after.
type KindChange struct {
	Kind   trace.Kind `json:"kind"`
	Before Totals     `json:"before"`
	After  Totals     `json:"after"`
	// Moved is how many data-path faults went and came back as populate faults.
	Moved uint64 `json:"moved"`
}

// Totals sums up some buffers.
type Totals struct {
	Buffers   uint64        `json:"buffers"`
	Bytes     uint64        `json:"bytes"`      // of all that ever existed
	PeakBytes uint64        `json:"peak_bytes"` // see [PeakBytes]
	Faults    PhaseCounts   `json:"faults"`
	Stall     time.Duration `json:"stall_ns"` // in data-path faults
	SetupTime time.Duration `json:"setup_ns"` // in populate, pin and setup faults
	// ResidentBytes is the most at once. Each buffer counts as last read, or else as its faults and pins imply.
	ResidentBytes uint64 `json:"resident_bytes"`
}
