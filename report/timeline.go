package report

import (
	"time"

	"qtrace/internal/timeline"
)

// Timeline is the faults over time, in at most 128 buckets of equal length.
// The first begins at [Report.Start].
type Timeline struct {
	Step    time.Duration `json:"step_ns"`
	Buckets []Bucket      `json:"buckets"`
}

// Bucket counts the faults of one step of a [Timeline], each once.
type Bucket struct {
	Setup    uint64        `json:"setup"`
	Datapath uint64        `json:"datapath"` // on a buffer in that phase, or inside a verb
	Other    uint64        `json:"other"`
	Stall    time.Duration `json:"stall_ns"`
}

func mergeTimeline(*sharedRemarks) sectionMerger {
	// The buckets wait until the earliest start of all traces is known.
	type timedBucket struct {
		time time.Time
		Bucket
	}
	var all []timedBucket
	return sectionMerger{
		add: func(r *Report) {
			for i, bucket := range r.Timeline.Buckets {
				if bucket != (Bucket{}) {
					all = append(all, timedBucket{r.Start.Add(time.Duration(i) * r.Timeline.Step), bucket})
				}
			}
		},
		fill: func(merged *Report) {
			var line timeline.Timeline
			for _, b := range all {
				line.At(b.time.Sub(merged.Start)).Add(timeline.Bucket(b.Bucket))
			}
			step, buckets := line.Until(merged.Duration)
			merged.Timeline = Timeline{Step: step}
			for _, bucket := range buckets {
				merged.Timeline.Buckets = append(merged.Timeline.Buckets, Bucket(bucket))
			}
		},
	}
}
