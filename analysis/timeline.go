package analysis

import "time"

const (
	maxBuckets = 128
	firstStep  = time.Millisecond
)

// timeline counts faults over time, and doubles its step whenever time outruns it.
type timeline struct {
	doublings int
	buckets   [maxBuckets]Bucket
}

func (l *timeline) step() time.Duration { return firstStep << l.doublings }

// reach makes room for time t and returns its bucket's index.
func (l *timeline) reach(t time.Duration) int {
	steps := max(0, t) / firstStep
	for steps>>l.doublings >= maxBuckets {
		var wider [maxBuckets]Bucket
		for i, bucket := range l.buckets {
			addBucket(&wider[i/2], bucket)
		}
		l.buckets = wider
		l.doublings++
	}
	return int(steps >> l.doublings)
}

func (l *timeline) count(t time.Duration, phase Phase, faults uint64, stall time.Duration, s sign) {
	bucket := &l.buckets[l.reach(t)]
	count := &bucket.Other
	switch phase {
	case PhaseSetup:
		count = &bucket.Setup
	case PhaseDatapath:
		count = &bucket.Datapath
	}
	*count += faults * uint64(s)
	s.time(&bucket.Stall, stall)
}

// describe works on a copy, so that asking for a report changes no later one.
func (l timeline) describe(length time.Duration) Timeline {
	last := l.reach(length)
	return Timeline{Step: l.step(), Buckets: l.buckets[:last+1]}
}

func addBucket(b *Bucket, other Bucket) {
	b.Setup += other.Setup
	b.Datapath += other.Datapath
	b.Other += other.Other
	b.Stall += other.Stall
}
