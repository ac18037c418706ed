package sections

import (
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
)

func newTimeline(l *ledger.Ledger) section {
	return section{fill: func(r *report.Report) {
		r.BufferTimeline = l.BufferTimeline()
		step, buckets := l.Timeline()
		r.Timeline = report.Timeline{Step: step, Buckets: make([]report.Bucket, len(buckets))}
		for i, bucket := range buckets {
			r.Timeline.Buckets[i] = report.Bucket(bucket)
		}
	}}
}
