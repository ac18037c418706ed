package verify

import (
	"time"

	"qtrace/report"
	"qtrace/trace"
)

// Result is what [Run] found. docs/verify.md describes its JSON.
type Result struct {
	Schema int  `json:"schema"`
	OK     bool `json:"ok"`
	Shape
	Scenarios []Scenario `json:"scenarios"`
}

// Scenario is the result of one scenario.
type Scenario struct {
	Name string `json:"name"`
	// OK says that no check failed and that the trace was complete.
	OK       bool           `json:"ok"`
	Skipped  string         `json:"skipped"` // the reason, or ""
	Summary  string         `json:"summary"`
	Repeats  []Disturbance  `json:"repeats"`  // why each earlier run was discarded
	Variants []Variant      `json:"variants"` // none if it was skipped
	Report   *report.Report `json:"report"`   // on all its processes

	timed []outcome
}

// Variant is the result of one process of a scenario.
type Variant struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	PID  int    `json:"pid"`

	// What the tracer saw.
	Faults   report.PhaseCounts    `json:"faults"`   // on its buffers
	Datapath map[trace.Kind]uint64 `json:"datapath"` // for each kind of buffer that it had
	DontFork uint64                `json:"dontfork_calls"`
	DoFork   uint64                `json:"dofork_calls"`
	Findings []string              `json:"findings"` // rules

	Observed  Observed `json:"observed"`
	Times     Times    `json:"times"`
	Getrusage []Check  `json:"getrusage"` // the tracer's count of the thread's faults, and the kernel's
	Checks    []Check  `json:"checks"`

	meaning string
}

// Observed is what a variant's process found out without the tracer.
type Observed struct {
	Pages         uint64  `json:"pages"` // of the memory that the scenario is about
	PageBytes     uint64  `json:"page_bytes"`
	Posts         int     `json:"posts"`
	DontForkBytes uint64  `json:"dontfork_bytes"`      // by smaps, before its buffers were freed
	DontForkLeft  uint64  `json:"dontfork_left_bytes"` // afterwards
	PagesMoved    bool    `json:"pages_moved"`         // by the kernel, anywhere on the host, while it ran
	Child         *Forked `json:"child,omitempty"`
	Lent          uint64  `json:"lent,omitempty"` // blocks, by a custom allocator
	Returned      uint64  `json:"returned,omitempty"`
	SlowPosts     uint64  `json:"slow_posts,omitempty"` // that asked a DCA pool
	IdlePoolBytes uint64  `json:"idle_pool_bytes,omitempty"`
	Warmed        uint64  `json:"warmed,omitempty"` // pages, by another process
	ChangedBytes  uint64  `json:"changed_bytes,omitempty"`
}

// Forked is what happened to a child that read one byte.
type Forked struct {
	PID     int    `json:"pid"`
	SawData bool   `json:"saw_data"` // it found what its parent had written
	Signal  string `json:"signal"`   // that killed it, or ""
}

// Times come from the untraced pass. Those of a post include one reading of the clock.
type Times struct {
	Allocate time.Duration `json:"allocate_ns"`
	P50      time.Duration `json:"post_p50_ns"`
	P99      time.Duration `json:"post_p99_ns"`
	Worst    time.Duration `json:"post_worst_ns"`
}

// Check sets a count beside what it should be.
type Check struct {
	What string `json:"what"`
	Got  uint64 `json:"got"`
	Want uint64 `json:"want"`
}

func (c Check) failed() bool { return c.Got != c.Want }

// Verdict is Failed if a check failed, or else Inconclusive if the trace was incomplete.
func (r *Result) Verdict() report.Verdict {
	verdict := report.Passed
	for _, s := range r.Scenarios {
		for _, v := range s.Variants {
			if !v.OK {
				return report.Failed
			}
		}
		if !s.OK {
			verdict = report.Inconclusive
		}
	}
	return verdict
}
