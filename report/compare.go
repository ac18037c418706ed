package report

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// assumedPageSize is for a report that gives none.
const assumedPageSize = 4096

// Compare says what changed from before to after.
func Compare(before, after *Report) *Comparison {
	c := &Comparison{
		Schema: Schema, Complete: before.Complete && after.Complete, Before: before, After: after,
		Kinds: []KindChange{}, Verbs: []VerbChange{}, Regressions: []string{}, Remaining: listOf(after.Findings),
		Failure: failureOfEither(before, after), PeakMemory: Change{peakMemory(before), peakMemory(after)},
	}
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
		c.checkRegression("on "+kind.String(), Change{x.Datapath, y.Datapath})
	}
	for _, verb := range keysOfBoth(before.Verbs, after.Verbs) {
		change := Change{before.Verbs[verb], after.Verbs[verb]}
		c.Verbs = append(c.Verbs, VerbChange{verb, change})
		c.checkRegression("in "+verb.String(), change)
	}
	c.Warnings = listOf(slices.Concat(weaknesses("BEFORE", before), weaknesses("AFTER", after), c.otherDifferences()))
	return c
}

// excess is how far x is above y.
func excess(x, y uint64) uint64 { return max(x, y) - y }

func keysOfBoth[K cmp.Ordered, V any](x, y map[K]V) []K {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(x)), maps.Keys(y))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (c *Comparison) checkRegression(where string, change Change) {
	if change.After > change.Before {
		c.Regressions = append(c.Regressions, fmt.Sprintf("data-path faults %s rose from %s to %s",
			where, layout.Count(change.Before), layout.Count(change.After)))
	}
}

func failureOfEither(before, after *Report) string {
	if why := after.WhyFailed(); why != "" {
		return prefixed("AFTER", why)
	}
	return when(before.WhyFailed() != "", prefixed("BEFORE", before.WhyFailed()))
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

func weaknesses(name string, r *Report) []string {
	var texts []string
	if text := whyInconclusive(r); text != "" {
		texts = append(texts, name+" "+text)
	}
	if r.Mode == trace.ModeList {
		texts = append(texts, name+" comes from qtrace ls, which counts no faults")
	} else if text := r.BlindSpot(); text != "" {
		texts = append(texts, name+" "+text)
	}
	return texts
}

// otherDifferences lists the reasons why the change may not be due to what was meant to be tested.
func (c *Comparison) otherDifferences() []string {
	before, after := c.Before, c.After
	var warnings []string
	warn := func(condition bool, format string, args ...any) {
		if condition {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	builds := providerBuilds(after)
	warn(builds != "" && builds == providerBuilds(before),
		"both runs used the same provider build (%s); sudo drops LD_LIBRARY_PATH, so set it after sudo", builds)
	queues := c.differentQueues()
	warn(queues != "", "the runs had different queues: %s", queues)
	gone := c.droppedOut()
	warn(gone != "" && sameScope(before.Scope, after.Scope), "AFTER names fewer buffers (%s): their memory may still be in use, so go by peak memory and not by the resident column", gone)
	warn(c.Datapath.Before == 0, "BEFORE had no data-path faults to remove")
	warn(!sameScope(before.Scope, after.Scope), "the two reports were narrowed in different ways")
	warn((before.Mode == trace.ModeAttach) != (after.Mode == trace.ModeAttach), "only one of the runs was traced from its start")
	warn(before.Host.PageSize != after.Host.PageSize, "the page size changed from %s to %s",
		layout.Bytes(before.Host.PageSize), layout.Bytes(after.Host.PageSize))
	warn(before.Host.THP != after.Host.THP, "the mode of transparent huge pages changed from %q to %q", before.Host.THP, after.Host.THP)
	return warnings
}

func sameScope(x, y Scope) bool {
	return sameSet(x.Kinds, y.Kinds) && sameSet(x.Verbs, y.Verbs) && coversDevices(x, y) && coversDevices(y, x) && x.From == y.From && x.To == y.To
}

func sameSet[T comparable](x, y []T) bool {
	lacks := func(values []T) func(T) bool { return func(value T) bool { return !slices.Contains(values, value) } }
	return !slices.ContainsFunc(x, lacks(y)) && !slices.ContainsFunc(y, lacks(x))
}

// providerBuilds names the providers of a report by what tells their builds apart.
func providerBuilds(r *Report) string {
	builds := map[string]string{}
	for _, library := range r.Libraries {
		if !library.Provider {
			continue
		}
		if name, _, _ := strings.Cut(path.Base(library.Path), "."); library.BuildID == "" {
			builds[library.Path] = library.Path
		} else {
			name, _, _ = strings.Cut(name, "-rdmav")
			builds[library.BuildID] = name + " " + library.BuildID[:min(12, len(library.BuildID))]
		}
	}
	return strings.Join(slices.Sorted(maps.Values(builds)), ", ")
}

// differentQueues leaves out what a new provider may lay out as it likes.
func (c *Comparison) differentQueues() string {
	var differences []string
	for _, change := range c.Kinds {
		kind, x, y := change.Kind, change.Before, change.After
		if kind.IsQueue() && kind != trace.KindWRID && kind != trace.KindDoorbell && (x.Buffers != y.Buffers || x.PeakBytes != y.PeakBytes) {
			differences = append(differences, fmt.Sprintf("%s × %v of %s, then %s of %s",
				layout.Count(x.Buffers), kind, layout.Bytes(x.PeakBytes), layout.Count(y.Buffers), layout.Bytes(y.PeakBytes)))
		}
	}
	return strings.Join(differences, "; ")
}

// droppedOut lists the kinds of which AFTER has fewer buffers.
func (c *Comparison) droppedOut() string {
	var kinds []string
	for _, change := range c.Kinds {
		if x, y := change.Before, change.After; y.Buffers < x.Buffers && y.PeakBytes < x.PeakBytes {
			kinds = append(kinds, fmt.Sprintf("%s × %v, then %s", layout.Count(x.Buffers), change.Kind, layout.Count(y.Buffers)))
		}
	}
	return strings.Join(kinds, "; ")
}
