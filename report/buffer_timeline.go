package report

import (
	"slices"
	"time"

	"qtrace/trace"
)

// BufferTimeline is the CPU's faults on each buffer over time, for pictures. It is
// not part of the JSON, and is zero in a report that was parsed or merged.
type BufferTimeline struct {
	Step time.Duration
	Rows []BufferRow
}

// BufferRow is one buffer. If it has only a Kind, it is those of that kind that got no row of their own.
type BufferRow struct {
	Identity
	Slices []BufferSlice // in order, and none is empty
}

// BufferSlice counts the faults that began in one step.
type BufferSlice struct {
	Step            int // 0 begins at [Report.Start]
	Setup, Datapath uint64
	Stall           time.Duration // in the data path
}

func narrowTimeline(narrowed, whole *Report, kinds []trace.Kind) {
	narrowed.BufferTimeline.Rows = slices.DeleteFunc(slices.Clone(whole.BufferTimeline.Rows), func(row BufferRow) bool {
		return !slices.Contains(kinds, row.Kind)
	})
}
