package saved

import (
	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/internal/workloads"
	"qtrace/report"
)

// chosenMerger leaves out the traces that have no process in the chosen pods and jobs. They would count as ranks without buffers.
type chosenMerger struct {
	choice     workloads.Choice
	merger     report.Merger
	kept, left int
	firstLeft  *report.Report
}

func newChosenMerger(scope analysis.Options) *chosenMerger {
	return &chosenMerger{choice: workloads.Choice{Pods: scope.Pods, Jobs: scope.Jobs}}
}

func (m *chosenMerger) add(r *report.Report) {
	// What an incomplete trace lost may be just those processes.
	if m.choice.IsEmpty() || len(r.Processes) > 0 || !r.Complete {
		m.kept++
		m.merger.Add(r)
	} else if m.left++; m.left == 1 {
		m.firstLeft = r
	}
}

func (m *chosenMerger) report() *report.Report {
	if m.kept == 0 && m.left > 0 {
		return m.firstLeft
	}
	merged := m.merger.Report()
	if m.left > 0 {
		merged.Warnings = append(merged.Warnings, "left out "+layout.Plural(m.left, "file")+" with no process in "+m.choice.String())
	}
	return merged
}
