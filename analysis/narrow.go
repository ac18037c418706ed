package analysis

import (
	"slices"

	"qtrace/trace"
)

// Narrow returns r as [Options.Kinds] would have made it, for when the events
// are gone. The timeline stays as it is. The result shares memory with r.
func (r *Report) Narrow(kinds []trace.Kind) *Report {
	if len(kinds) == 0 {
		return r
	}
	n := *r
	n.Scope.Kinds = listOf(kinds)
	if lost := slices.DeleteFunc(slices.Clone(kinds), func(kind trace.Kind) bool { return keeps(r.Scope.Kinds, kind) }); len(lost) > 0 {
		n.Complete = false
		n.Incomplete = append(listOf(r.Incomplete), "the report was saved without kind "+joinNames(lost, ", "))
	}
	n.narrowBuffers(kinds)
	n.Findings = slices.DeleteFunc(listOf(r.Findings), func(f Finding) bool {
		return !keeps(kinds, f.Kind) && (f.Kind != trace.KindNone || f.Rule == RuleDatapathFault)
	})
	n.Samples = slices.DeleteFunc(listOf(r.Samples), func(s Sample) bool { return !keeps(kinds, s.Kind) })
	n.narrowRanks()
	return &n
}

// traceID tells the traces of a merged report apart, as far as they can be.
type traceID struct {
	host string
	rank int
}

func (r *Report) narrowBuffers(kinds []trace.Kind) {
	type processID struct {
		traceID
		pid int
	}
	all := r.Buffers
	r.Buffers, r.Verbs, r.Processes = []Buffer{}, map[trace.Verb]uint64{}, listOf(r.Processes)
	processes := map[processID]*Process{}
	for i, p := range r.Processes {
		processes[processID{traceID{p.Host, p.Rank}, p.PID}] = &r.Processes[i]
	}
	for i := range all {
		b := &all[i]
		if keeps(kinds, b.Kind) {
			r.Buffers = append(r.Buffers, *b)
			addCounts(r.Verbs, b.Verbs)
			continue
		}
		r.OtherFaults += b.Faults.Setup + b.Faults.Datapath
		if p := processes[processID{traceID{b.Host, b.Rank}, b.PID}]; p != nil {
			p.OtherPopulate += b.Faults.Populate
			p.OtherPin += b.Faults.Pin
		}
	}
}

func (r *Report) narrowRanks() {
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
		if b.Kind.IsQueue() {
			rank.Datapath += b.Faults.Datapath
			continue
		}
		for _, faults := range b.Verbs {
			rank.Datapath += faults
		}
	}
	markOutliers(r.Ranks)
}
