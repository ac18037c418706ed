package report

import (
	"slices"
	"time"

	"qtrace/internal/timeline"
)

// Pinned is the bytes that all owners held over time, in at most 128 steps of equal
// length. The first begins at [Report.Start]. There are none if nothing was ever pinned.
type Pinned struct {
	Step  time.Duration `json:"step_ns"`
	Bytes []uint64      `json:"bytes"` // the most in each step
}

// Peak returns the most that was pinned at once.
func (p Pinned) Peak() uint64 {
	if len(p.Bytes) == 0 {
		return 0
	}
	return slices.Max(p.Bytes)
}

// mergePinned adds up the most that each trace had in a step. A trace counts only while it ran.
func mergePinned(*sharedRemarks) sectionMerger {
	type series struct {
		Pinned
		start    time.Time
		duration time.Duration
	}
	var all []series
	return sectionMerger{
		add: func(r *Report) {
			if r.Pinned.Step > 0 && len(r.Pinned.Bytes) > 0 {
				all = append(all, series{r.Pinned, r.Start, r.Duration})
			}
		},
		fill: func(merged *Report) {
			step, buckets := new(timeline.Timeline).Until(merged.Duration)
			merged.Pinned = Pinned{Step: step, Bytes: []uint64{}}
			if len(all) == 0 {
				return
			}
			merged.Pinned.Bytes = make([]uint64, len(buckets))
			index := func(t time.Duration) int { return int(min(max(0, t/step), time.Duration(len(buckets)-1))) }
			for _, s := range all {
				most, offset := make([]uint64, len(buckets)), s.start.Sub(merged.Start)
				for i, bytes := range s.Bytes {
					from := time.Duration(i) * s.Step
					for at, last := index(offset+from), index(offset+min(from+s.Step-1, s.duration)); at <= last; at++ {
						most[at] = max(most[at], bytes)
					}
				}
				for at, bytes := range most {
					merged.Pinned.Bytes[at] += bytes
				}
			}
		},
	}
}
