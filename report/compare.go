package report

import (
	"cmp"
	"maps"
	"slices"

	"qtrace/trace"
)

// assumedPageSize is for a report that gives none.
const assumedPageSize = 4096

// Compare says what changed from before to after.
func Compare(before, after *Report) *Comparison {
	return CompareRepeats([]*Report{before}, []*Report{after})
}

// CompareRepeats is [Compare] for several runs on each side, which tell a change from noise.
// It returns nil if a side has no run.
func CompareRepeats(beforeRuns, afterRuns []*Report) *Comparison {
	if len(beforeRuns) == 0 || len(afterRuns) == 0 {
		return nil
	}
	before, after := medianRun(beforeRuns), medianRun(afterRuns)
	c := &Comparison{
		Schema: Schema, Before: before, After: after, BeforeRuns: beforeRuns, AfterRuns: afterRuns,
		Complete: !slices.ContainsFunc(slices.Concat(beforeRuns, afterRuns), func(r *Report) bool { return !r.Complete }),
		Failure:  failureOfEither(beforeRuns, afterRuns), Runs: Change{uint64(len(beforeRuns)), uint64(len(afterRuns))},
		Warmed: BothSides{slices.ContainsFunc(beforeRuns, (*Report).Warmed), slices.ContainsFunc(afterRuns, (*Report).Warmed)},
		Kinds:  []KindChange{}, Verbs: []VerbChange{}, Owners: compareOwners(before, after), Measures: measure(beforeRuns, afterRuns),
		Regressions: regressions(beforeRuns, afterRuns), PeakMemory: Change{peakMemory(before), peakMemory(after)},
	}
	c.compareFindings()
	c.Remaining, c.Leading = c.remaining(), c.leading()
	was, is := totalsByKind(before), totalsByKind(after)
	c.Total.Before, c.Total.After = totalsOf(before, buffersOf(before)), totalsOf(after, buffersOf(after))
	c.Datapath = Change{datapathOf(before, was), datapathOf(after, is)}
	for _, kind := range keysOfBoth(was, is) {
		change := KindChange{Kind: kind, Before: was[kind], After: is[kind]}
		x, y := change.Before.Faults, change.After.Faults
		change.Moved = min(excess(x.Datapath, y.Datapath), excess(y.Populate, x.Populate))
		c.Kinds = append(c.Kinds, change)
		c.BuffersDiffer = c.BuffersDiffer || change.Before.Buffers != change.After.Buffers && change.Before.PeakBytes != change.After.PeakBytes
		c.Total.Moved += change.Moved
	}
	for _, verb := range keysOfBoth(before.Verbs, after.Verbs) {
		c.Verbs = append(c.Verbs, VerbChange{verb, Change{before.Verbs[verb], after.Verbs[verb]}})
	}
	c.Warnings = listOf(slices.Concat(weaknesses("BEFORE", beforeRuns), weaknesses("AFTER", afterRuns), c.otherDifferences()))
	return c
}

// excess is how far x is above y.
func excess(x, y uint64) uint64 { return max(x, y) - y }

func keysOfBoth[K cmp.Ordered, V any](x, y map[K]V) []K {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(x)), maps.Keys(y))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func failureOfEither(before, after []*Report) string {
	if why := firstOf(after, (*Report).WhyFailed); why != "" {
		return prefixed("AFTER", why)
	}
	why := firstOf(before, (*Report).WhyFailed)
	return when(why != "", prefixed("BEFORE", why))
}

// peakMemory leaves out the launchers and scripts around the program.
func peakMemory(r *Report) (peak uint64) {
	owners := map[processID]bool{}
	for i := range r.Buffers {
		b := &r.Buffers[i]
		owners[processID{traceID{b.Host, b.Rank}, b.PID}] = true
	}
	for _, p := range r.Processes {
		if owners[processID{traceID{p.Host, p.Rank}, p.PID}] {
			peak = max(peak, p.PeakBytes)
		}
	}
	return peak
}

func buffersOf(r *Report) []*Buffer {
	buffers := make([]*Buffer, len(r.Buffers))
	for i := range buffers {
		buffers[i] = &r.Buffers[i]
	}
	return buffers
}

func totalsByKind(r *Report) map[trace.Kind]Totals {
	buffers := map[trace.Kind][]*Buffer{}
	for _, b := range buffersOf(r) {
		buffers[b.Kind] = append(buffers[b.Kind], b)
	}
	byKind := map[trace.Kind]Totals{}
	for kind, ofKind := range buffers {
		byKind[kind] = totalsOf(r, ofKind)
	}
	return byKind
}

func totalsOf(r *Report, buffers []*Buffer) Totals {
	pageSize := cmp.Or(r.Host.PageSize, assumedPageSize)
	t := Totals{
		PeakBytes:     PeakBytes(buffers),
		ResidentBytes: peakOf(buffers, func(b *Buffer) uint64 { return min(b.size(), residentBytes(b, pageSize)) }),
	}
	for _, b := range buffers {
		t.Buffers += max(1, b.Folded)
		t.Bytes += b.Bytes
		t.Faults.Add(b.Faults)
		t.Stall += b.Stall
		t.SetupTime += b.SetupTime + b.PopulateTime + b.PinTime
	}
	return t
}

func residentBytes(b *Buffer, pageSize uint64) uint64 {
	var read uint64
	switch {
	case b.Backing == trace.BackingDevice || b.Kind == trace.KindUAR:
		return 0
	case b.Residency != nil && b.Live:
		return b.Residency.ResidentBytes
	case b.Pinned || b.Backing == trace.BackingMapped:
		return b.Bytes
	case b.Residency != nil:
		read = b.Residency.ResidentBytes // soon after it was named, so it may have grown
	}
	return max(read, min(b.Bytes, (b.Faults.Populate+b.Faults.Setup+b.Faults.Datapath)*pageSize))
}

// datapathOf also serves a report that has only the fields which every version must write.
func datapathOf(r *Report, byKind map[trace.Kind]Totals) uint64 {
	var onQueues uint64
	for kind, totals := range byKind {
		if kind.IsQueue() {
			onQueues += totals.Faults.Datapath
		}
	}
	return max(r.DatapathFaults(), onQueues)
}
