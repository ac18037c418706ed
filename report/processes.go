package report

import (
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// Process is one traced process.
type Process struct {
	PID    int    `json:"pid"`
	Comm   string `json:"comm"`
	Faults uint64 `json:"faults"` // what perf's page-faults event counts
	Parent int    `json:"parent"`
	Cgroup string `json:"cgroup"`
	Host   string `json:"host"`
	Rank   int    `json:"rank"`
	Live   bool   `json:"live"`
	// Workload is its pod or job, where it has one.
	Workload trace.Workload `json:"workload,omitzero"`

	Stall time.Duration `json:"stall_ns"`
	// OtherPopulate and OtherPin are the kernel's own faults that no listed buffer took.
	OtherPopulate uint64 `json:"other_populate"`
	OtherPin      uint64 `json:"other_pin"`

	// The rest is the last that was known, and 0 if nothing was.
	MapCount      int    `json:"map_count"`
	PinnedBytes   uint64 `json:"pinned_bytes"`
	MemlockLimit  int64  `json:"memlock_limit"` // bytes; -1 if there is none
	DontForkBytes uint64 `json:"dontfork_bytes"`
	PeakBytes     uint64 `json:"peak_bytes"` // the most that its last program had resident

	// Folded is the number of ended processes that this entry sums up, with
	// PID 0, once there are too many to list. It is 0 for a single process.
	Folded uint64 `json:"folded,omitempty"`
}

func mergeProcesses(warnings *sharedRemarks) sectionMerger {
	var listed []Process
	var stall time.Duration
	folded := Process{Rank: -1, MemlockLimit: -1}
	return sectionMerger{
		add: func(r *Report) {
			stall += r.Stall
			for _, p := range r.Processes {
				if len(listed) < limits.Merged {
					listed = append(listed, p)
					continue
				}
				folded.Folded += max(1, p.Folded)
				folded.Faults += p.Faults
				folded.Stall += p.Stall
				folded.OtherPopulate += p.OtherPopulate
				folded.OtherPin += p.OtherPin
				warnings.add("", limits.MergedWarning)
			}
		},
		fill: func(merged *Report) {
			merged.Processes, merged.Stall = listOf(listed), stall
			if folded.Folded > 0 {
				merged.Processes = append(merged.Processes, folded)
			}
		},
	}
}

// narrowProcesses gives each process the kernel's faults on its buffers that are left out.
func narrowProcesses(narrowed, whole *Report, kinds []trace.Kind) {
	keepProcessBuffers(narrowed, whole, func(b *Buffer) bool { return slices.Contains(kinds, b.Kind) })
}

func keepProcessBuffers(narrowed, whole *Report, keeps func(*Buffer) bool) {
	narrowed.Processes = listOf(whole.Processes)
	processes := map[processID]*Process{}
	for i, p := range narrowed.Processes {
		processes[processID{traceID{p.Host, p.Rank}, p.PID}] = &narrowed.Processes[i]
	}
	for i := range whole.Buffers {
		b := &whole.Buffers[i]
		if p := processes[processID{traceID{b.Host, b.Rank}, b.PID}]; p != nil && !keeps(b) {
			p.OtherPopulate += b.Faults.Populate
			p.OtherPin += b.Faults.Pin
		}
	}
}
