package report

import (
	"cmp"
	"fmt"
	"slices"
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
)

// markOutliers says of each rank how it differs from the median, which a few bad ones do not move.
func markOutliers(ranks []Rank) {
	if len(ranks) == 0 {
		return
	}
	faults := median(ranks, func(r Rank) uint64 { return r.Datapath })
	stall := median(ranks, func(r Rank) time.Duration { return r.Stall })
	buffers := median(ranks, func(r Rank) uint64 { return r.Buffers })
	for i := range ranks {
		switch r := &ranks[i]; {
		case r.Datapath >= outlierFaultFactor*faults+outlierFaults:
			r.StandsOut = fmt.Sprintf("%s, where the median is %s", layout.Plural(r.Datapath, "data-path fault"), layout.Count(faults))
		case r.Stall >= outlierStallFactor*stall+outlierStall:
			r.StandsOut = fmt.Sprintf("%s stalled in the data path, where the median is %s", layout.Duration(r.Stall), layout.Duration(stall))
		case r.Buffers == 0 && buffers > 0:
			r.StandsOut = fmt.Sprintf("no RDMA buffer, where the median is %s", layout.Count(buffers))
		default:
			r.StandsOut = ""
		}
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

func rankOf(r *Report) Rank {
	rank := Rank{Host: r.Host.Name, Rank: r.Rank, Complete: r.Complete, Datapath: r.DatapathFaults(), WorstStall: r.WorstStall}
	for _, p := range r.Processes {
		rank.Faults += p.Faults
	}
	for i := range r.Buffers {
		rank.Buffers += max(1, r.Buffers[i].Folded)
		rank.Stall += r.Buffers[i].Stall
	}
	return rank
}
