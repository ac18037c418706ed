package report

import (
	"maps"
	"strings"
	"time"

	"qtrace/trace"
)

// Warming is what qtrace did to buffers when it was asked to warm them. It covers
// the whole trace, however the report is narrowed.
type Warming struct {
	// DryRun says that nothing was touched. Pages and AddedBytes are then a forecast.
	DryRun     bool   `json:"dry_run"`
	MaxBytes   uint64 `json:"max_bytes"`
	Pages      uint64 `json:"pages"` // a page counts again each time that a fork had made it cold
	AddedBytes uint64 `json:"added_bytes"`
	// Left has the pages that stayed cold, as of each buffer's last warming.
	Left map[trace.ColdReason]uint64 `json:"left"`
	Time time.Duration               `json:"time_ns"`
	// WorstDelay is the longest time from the creation of a buffer, or a fork, until the buffer was warm.
	WorstDelay time.Duration `json:"worst_delay_ns"`
}

// Warmed reports whether qtrace was taking faults for the traced processes, in
// any trace of a merged report. A lack of faults then says nothing of the program or its provider.
func (r *Report) Warmed() bool { return r.Warming != nil && !r.Warming.DryRun }

// LeftPages is the sum of Left.
func (w *Warming) LeftPages() (pages uint64) {
	for _, count := range w.Left {
		pages += count
	}
	return pages
}

// ForNow separates the two parts of a [Finding.Fix] that starts with a command
// to warm the process: that command, and the fix that lasts.
const ForNow = " cures it for now; "

// lastingFix is the part of a fix that is the same in every process.
func lastingFix(fix string) string {
	if _, lasting, ok := strings.Cut(fix, ForNow); ok {
		return lasting
	}
	return fix
}

func mergeWarming(*sharedRemarks) sectionMerger {
	var sum *Warming
	return sectionMerger{
		add: func(r *Report) {
			w := r.Warming
			if w == nil || w.DryRun && sum != nil && !sum.DryRun {
				return
			}
			if sum == nil || sum.DryRun && !w.DryRun { // a forecast is not added to what was done
				sum = &Warming{DryRun: w.DryRun, Left: map[trace.ColdReason]uint64{}}
			}
			sum.MaxBytes, sum.WorstDelay = max(sum.MaxBytes, w.MaxBytes), max(sum.WorstDelay, w.WorstDelay)
			sum.Pages += w.Pages
			sum.AddedBytes += w.AddedBytes
			sum.Time += w.Time
			addCounts(sum.Left, w.Left)
		},
		fill: func(merged *Report) {
			if sum != nil {
				merged.Warming = new(*sum)
				merged.Warming.Left = maps.Clone(sum.Left)
			}
		},
	}
}
