package analysis

import (
	"math/rand/v2"
	"testing"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// There are more buffers than rows, and more faults than slices. Each ring is filled before it has a name.
func TestBuffersOverTimeAreBoundedAndAddUp(t *testing.T) {
	const rings = 400
	s, random := newStream(), rand.New(rand.NewPCG(1, 2))
	for i := range uint64(rings) {
		s.touch(ring + i*page)
		s.name([]trace.Kind{trace.KindSQ, trace.KindRQ}[i%2], at(ring+i*page, page))
	}
	for range 100_000 {
		s.now += 4 * time.Microsecond
		s.post(ring + random.Uint64N(rings)*page)
	}
	r := s.report(t, Options{})
	sum := func(sums map[trace.Kind]report.BufferSlice, kind trace.Kind, setup, datapath uint64, stall time.Duration) {
		sums[kind] = report.BufferSlice{Setup: sums[kind].Setup + setup, Datapath: sums[kind].Datapath + datapath, Stall: sums[kind].Stall + stall}
	}
	want, got, slices := map[trace.Kind]report.BufferSlice{}, map[trace.Kind]report.BufferSlice{}, 0
	for _, b := range r.Buffers {
		sum(want, b.Kind, b.Faults.Setup, b.Faults.Datapath, b.Stall)
	}
	for _, row := range r.BufferTimeline.Rows {
		for _, slice := range row.Slices {
			sum(got, row.Kind, slice.Setup, slice.Datapath, slice.Stall)
		}
		slices += len(row.Slices)
	}
	equal(t, "sums by kind", got, want)
	equal(t, "setup faults", got[trace.KindSQ].Setup, rings/2)
	if rows := len(r.BufferTimeline.Rows); rows >= rings || slices > limits.TimeSlices {
		t.Errorf("%d rows with %d slices", rows, slices)
	}
	equal(t, "rows of one kind", 2*len(r.Narrow([]trace.Kind{trace.KindSQ}).BufferTimeline.Rows), len(r.BufferTimeline.Rows))
}
