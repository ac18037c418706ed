package report

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// Stall is one long fault.
type Stall struct {
	Time     time.Time     `json:"time"`
	Duration time.Duration `json:"duration_ns"`
	Host     string        `json:"host"`
	PID      int           `json:"pid"`
	TID      int           `json:"tid"`
	Thread   string        `json:"thread"`
	Address  Address       `json:"address"`
	Mapping  string        `json:"mapping"`
	Buffer   string        `json:"buffer"` // as [Identity.String] gives it; "" on unnamed memory
	Verb     trace.Verb    `json:"verb"`
	Cause    trace.Cause   `json:"cause"`
	CallSite string        `json:"call_site"`
	// Unfinished says that it was not seen to end, so that Duration is a lower bound.
	Unfinished bool `json:"unfinished"`
}

func mergeStalls(*sharedRemarks) sectionMerger {
	var longest []Stall
	var worst time.Duration
	return sectionMerger{
		add: func(r *Report) {
			worst = max(worst, r.WorstStall)
			longest = append(longest, r.Stalls...)
			slices.SortStableFunc(longest, func(x, y Stall) int { return cmp.Compare(y.Duration, x.Duration) })
			longest = longest[:min(len(longest), limits.Stalls)]
		},
		fill: func(merged *Report) { merged.Stalls, merged.WorstStall = listOf(longest), worst },
	}
}
