package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// Rank sums up one trace of a merged report.
type Rank struct {
	Host     string `json:"host"`
	Rank     int    `json:"rank"` // -1 outside a job
	Complete bool   `json:"complete"`
	Faults   uint64 `json:"faults"`
	Buffers  uint64 `json:"buffers"`
	// Datapath is what [Report.DatapathFaults] gives for the trace.
	Datapath   uint64        `json:"datapath"`
	Stall      time.Duration `json:"stall_ns"` // of its buffers, in the data path
	WorstStall time.Duration `json:"worst_stall_ns"`
	// RegisterTime is that of all its registrations, and PinnedBytes the most that it had pinned at once.
	RegisterTime time.Duration `json:"register_ns"`
	PinnedBytes  uint64        `json:"pinned_bytes"`
	// StandsOut says how it differs from the other ranks, or is "".
	StandsOut string `json:"stands_out"`
}

func mergeRanks(*sharedRemarks) sectionMerger {
	var ranks []Rank
	return sectionMerger{
		add: func(r *Report) {
			if len(r.Ranks) == 0 {
				ranks = append(ranks, rankOf(r))
			}
			ranks = append(ranks, r.Ranks...)
		},
		fill: func(merged *Report) {
			merged.Ranks = listOf(ranks)
			slices.SortStableFunc(merged.Ranks, func(x, y Rank) int { return cmp.Or(cmp.Compare(x.Rank, y.Rank), cmp.Compare(x.Host, y.Host)) })
			markOutliers(merged.Ranks)
		},
	}
}

func narrowRanks(r, _ *Report, _ []trace.Kind) {
	r.Ranks = listOf(r.Ranks)
	ranks := map[traceID]*Rank{}
	for i := range r.Ranks {
		rank := &r.Ranks[i]
		rank.Buffers, rank.Datapath, rank.Stall = 0, 0, 0
		ranks[traceID{rank.Host, rank.Rank}] = rank
	}
	for i := range r.Buffers {
		b := &r.Buffers[i]
		rank := ranks[traceID{b.Host, b.Rank}]
		if rank == nil {
			continue
		}
		rank.Buffers += max(1, b.Folded)
		rank.Stall += b.Stall
		rank.Datapath += b.DatapathFaults()
	}
	markOutliers(r.Ranks)
}

// A rank stands out when it is this far above the median, both as a multiple and by this much.
const (
	outlierFaultFactor = 2
	outlierFaults      = 8
	outlierStallFactor = 10
	outlierStall       = 10 * time.Millisecond

	outlierRegisterFactor = 3
	outlierRegisterTime   = 100 * time.Millisecond
	outlierPinnedFactor   = 2
	outlierPinnedBytes    = 16 << 20
)

// markOutliers says of each rank how it differs from the median, which a few bad ones do not move.
func markOutliers(ranks []Rank) {
	if len(ranks) == 0 {
		return
	}
	faults := median(ranks, func(r Rank) uint64 { return r.Datapath })
	stall := median(ranks, func(r Rank) time.Duration { return r.Stall })
	buffers := median(ranks, func(r Rank) uint64 { return r.Buffers })
	registering := median(ranks, func(r Rank) time.Duration { return r.RegisterTime })
	pinned := median(ranks, func(r Rank) uint64 { return r.PinnedBytes })
	for i := range ranks {
		r := &ranks[i]
		var ways []string
		differs := func(measure, median string) { ways = append(ways, measure+", where the median is "+median) }
		switch {
		case r.Datapath >= outlierFaultFactor*faults+outlierFaults:
			differs(layout.Plural(r.Datapath, "data-path fault"), layout.Count(faults))
		case r.Stall >= outlierStallFactor*stall+outlierStall:
			differs(layout.Duration(r.Stall)+" stalled in the data path", layout.Duration(stall))
		case r.Buffers == 0 && buffers > 0:
			differs("no RDMA buffer", layout.Count(buffers))
		}
		if r.RegisterTime >= outlierRegisterFactor*registering+outlierRegisterTime {
			differs(layout.Duration(r.RegisterTime)+" in registrations", layout.Duration(registering))
		}
		if r.PinnedBytes >= outlierPinnedFactor*pinned+outlierPinnedBytes {
			differs(layout.Bytes(r.PinnedBytes)+" pinned", layout.Bytes(pinned))
		}
		r.StandsOut = strings.Join(ways, "; ")
	}
}

// median takes the lower of two middles, so that one bad rank of two stands out.
func median[T cmp.Ordered](ranks []Rank, measure func(Rank) T) T {
	values := make([]T, len(ranks))
	for i, rank := range ranks {
		values[i] = measure(rank)
	}
	slices.Sort(values)
	return values[(len(values)-1)/2]
}

func registerTime(owners []Owner) (total time.Duration) {
	for i := range owners {
		if owners[i].Object == trace.ObjectMR || owners[i].Object == trace.ObjectDEVX {
			total += owners[i].CreateTime
		}
	}
	return total
}

func rankOf(r *Report) Rank {
	rank := Rank{Host: r.Host.Name, Rank: r.Rank, Complete: r.Complete, Datapath: r.DatapathFaults(), WorstStall: r.WorstStall}
	rank.RegisterTime, rank.PinnedBytes = registerTime(r.Owners), r.Pinned.Peak()
	for _, p := range r.Processes {
		rank.Faults += p.Faults
	}
	for i := range r.Buffers {
		rank.Buffers += max(1, r.Buffers[i].Folded)
		rank.Stall += r.Buffers[i].Stall
	}
	return rank
}
