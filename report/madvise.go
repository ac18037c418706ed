package report

import (
	"cmp"
	"slices"
	"time"

	"qtrace/trace"
)

// Madvise sums up the madvise and process_madvise calls that gave one advice.
type Madvise struct {
	Advice trace.Advice  `json:"advice"`
	Calls  uint64        `json:"calls"`
	Failed uint64        `json:"failed"`
	Bytes  uint64        `json:"bytes"` // asked for; under a buffer, only its own
	Time   time.Duration `json:"time_ns"`
	Remote uint64        `json:"remote"` // of Calls, those by process_madvise
}

const (
	// A process can pass any number as advice, and some 30 are real.
	maxAdviceValues = 64
	otherAdvice     = trace.Advice(-1)
)

// AddMadvise adds call to the entry for its advice, and returns totals as
// append does. The entries are in order of advice. Past 64 of them, new values
// count as advice -1.
func AddMadvise(totals []Madvise, call Madvise) []Madvise {
	at, ok := slices.BinarySearchFunc(totals, call.Advice, func(m Madvise, advice trace.Advice) int { return cmp.Compare(m.Advice, advice) })
	if !ok && len(totals) >= maxAdviceValues && call.Advice != otherAdvice {
		call.Advice = otherAdvice
		return AddMadvise(totals, call)
	}
	if !ok {
		return slices.Insert(totals, at, call)
	}
	total := &totals[at]
	total.Calls += call.Calls
	total.Failed += call.Failed
	total.Bytes += call.Bytes
	total.Time += call.Time
	total.Remote += call.Remote
	return totals
}

func mergeMadvise(*sharedRemarks) sectionMerger {
	var totals []Madvise
	return sectionMerger{
		add: func(r *Report) {
			for _, call := range r.Madvise {
				totals = AddMadvise(totals, call)
			}
		},
		fill: func(merged *Report) { merged.Madvise = listOf(totals) },
	}
}
