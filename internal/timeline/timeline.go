// Package timeline counts faults over any length of time in a fixed number of buckets.
package timeline

import "time"

const (
	maxBuckets = 128
	firstStep  = time.Millisecond
)

// Bucket counts the faults of one step. It converts to and from the report's type.
type Bucket struct {
	Setup    uint64
	Datapath uint64
	Other    uint64
	Stall    time.Duration
}

// Add adds other to b.
func (b *Bucket) Add(other Bucket) {
	b.Setup += other.Setup
	b.Datapath += other.Datapath
	b.Other += other.Other
	b.Stall += other.Stall
}

// Timeline doubles its step whenever a time lies past its last bucket. The zero value is ready for use.
type Timeline struct {
	doublings int
	buckets   [maxBuckets]Bucket
}

// At returns the bucket of time t, which is valid until the next call.
func (l *Timeline) At(t time.Duration) *Bucket { return &l.buckets[l.index(t)] }

func (l *Timeline) index(t time.Duration) int {
	steps := max(0, t) / firstStep
	for steps>>l.doublings >= maxBuckets {
		l.double()
	}
	return int(steps >> l.doublings)
}

func (l *Timeline) double() {
	var wider [maxBuckets]Bucket
	for i, bucket := range l.buckets {
		wider[i/2].Add(bucket)
	}
	l.buckets = wider
	l.doublings++
}

// Until returns the step, and a copy of the buckets up to time end. It does not change l.
func (l *Timeline) Until(end time.Duration) (step time.Duration, buckets []Bucket) {
	clone := *l
	last := clone.index(end)
	return firstStep << clone.doublings, clone.buckets[:last+1]
}
