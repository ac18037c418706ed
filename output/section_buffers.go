package output

import (
	"cmp"
	"slices"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var bufferSection = section{
	blocks: one(bufferBlock),
	in:     onScreen | onPage,
	list:   streamedList("buffers", func(r *report.Report) *[]report.Buffer { return &r.Buffers }),
}

// A kindGroup is the buffers of one kind, worst first, and their sum.
type kindGroup struct {
	sum     *report.Buffer
	members []*report.Buffer
}

func groupByKind(r *report.Report) []*kindGroup {
	var groups []*kindGroup
	for i := range r.Buffers {
		b := &r.Buffers[i]
		at := slices.IndexFunc(groups, func(g *kindGroup) bool { return g.members[0].Kind == b.Kind })
		if at < 0 {
			at, groups = len(groups), append(groups, new(kindGroup))
		}
		groups[at].members = append(groups[at].members, b)
	}
	for _, g := range groups {
		slices.SortStableFunc(g.members, worseBuffer)
		g.sum = sumOf(g.members)
	}
	slices.SortFunc(groups, func(a, b *kindGroup) int {
		return cmp.Or(worseInDatapath(a.sum, b.sum), cmp.Compare(a.sum.Kind, b.sum.Kind))
	})
	return groups
}

// listed returns the members that get a row of their own, and those that share
// one. A screen has room only for members that faulted in the data path.
func (g *kindGroup) listed(limit limits) (own, shared []*report.Buffer) {
	if limit.page {
		return worstBuffers(g.members, limit.members)
	}
	own, _ = first(g.members, limit.members)
	return slices.DeleteFunc(slices.Clone(own), func(b *report.Buffer) bool { return b.Faults.Datapath == 0 }), nil
}

// sumOf adds up buffers. Folded is their number, and Bytes the most that existed at once.
func sumOf(buffers []*report.Buffer) *report.Buffer {
	sum := &report.Buffer{Identity: report.Identity{Bytes: report.PeakBytes(buffers)}, Verbs: map[trace.Verb]uint64{}, Causes: map[trace.Cause]uint64{}}
	for _, b := range buffers {
		sum.Kind = b.Kind
		sum.Folded += max(1, b.Folded)
		sum.Faults.Add(b.Faults)
		sum.Stall += b.Stall
		addCounts(sum.Verbs, b.Verbs)
		addCounts(sum.Causes, b.Causes)
	}
	return sum
}

func bufferBlock(r *report.Report, limit limits) block {
	var total report.PhaseCounts
	for i := range r.Buffers {
		total.Add(r.Buffers[i].Faults)
	}
	// Where the screen is too narrow, a column of zeros goes before the cause and the verb.
	s := block{Title: "Buffers", ID: tableOfBuffers, Table: layout.Table{Columns: []layout.Column{
		{Title: "buffer"}, {Title: "of"}, {Title: "size", Right: true},
		{Title: "populate", Right: true, Spare: total.Populate == 0}, {Title: "pin", Right: true, Spare: total.Pin == 0},
		{Title: "setup", Right: true, Spare: total.Setup == 0}, {Title: "datapath", Right: true}, {Title: "stall", Right: true},
		{Title: "cause", Optional: true}, {Title: "verb", Optional: true},
	}}}
	shared := len(owners(r)) > 1
	add := func(name string, b *report.Buffer, nested bool) {
		tone := layout.Plain
		if b.Kind.IsQueue() {
			tone = layout.Warning
		}
		s.Table.Rows = append(s.Table.Rows, layout.Row{Nested: nested, Cells: slices.Concat(
			layout.Text(name, when(shared && b.PID != 0, ownerOf(b).label(len(r.Ranks) > 0)), layout.Bytes(sizeOf(b))),
			[]layout.Cell{
				figure(b.Faults.Populate, layout.Plain), figure(b.Faults.Pin, layout.Plain),
				figure(b.Faults.Setup, layout.Plain), figure(b.Faults.Datapath, tone),
			},
			layout.Text(elapsed(b.Stall), when(b.Faults.Datapath > 0, commonest(b.Causes)), commonest(b.Verbs)))})
	}
	groups := groupByKind(r)
	causes := map[trace.Cause]uint64{}
	var rest []*report.Buffer
	var restKinds []trace.Kind
	var unlisted int
	for i, g := range groups {
		addCounts(causes, g.sum.Causes)
		switch {
		case i >= limit.kinds && len(groups) > limit.kinds+1 && (limit.foldFaulted || g.sum.Faults.Datapath == 0 || !g.sum.Kind.IsQueue()):
			restKinds = append(restKinds, g.sum.Kind)
			rest = append(rest, g.members...)
		case len(g.members) == 1:
			add(bufferName(g.members[0]), g.members[0], false)
		default:
			add(layout.Count(g.sum.Folded)+" × "+g.sum.Kind.String(), g.sum, false)
			members, others := g.listed(limit)
			for _, b := range members {
				add(bufferName(b), b, true)
			}
			if len(others) > 0 {
				sum := sumOf(others)
				add("… and "+layout.Count(sum.Folded)+" more", sum, true)
				unlisted += int(sum.Folded)
			}
		}
	}
	s.Notes = leftOut(unlisted, "buffer")
	if len(restKinds) > 0 {
		sum := sumOf(rest)
		sum.Kind, sum.Verbs, sum.Causes = trace.KindNone, nil, nil // they differ from kind to kind
		add(layout.Count(sum.Folded)+" × "+someKinds(restKinds), sum, false)
	}
	if text := breakdown(r.Verbs); text != "" {
		where := " (on any memory)"
		if r.Scope.NarrowsBuffers() {
			where = " (on these buffers)"
		}
		s.Notes = append(s.Notes, note{"by verb", layout.Quiet, text + where})
	}
	if text := breakdown(causes); text != "" {
		s.Notes = append(s.Notes, note{"by cause", layout.Quiet, text + " (setup and datapath, on these buffers)"})
	}
	s.Notes = append(s.Notes, numaNotes(r, limit)...)
	return s
}

// someKinds stays about as short as a buffer's name, so that no column has to make room.
func someKinds(kinds []trace.Kind) string {
	if text := joinNames(kinds, ", "); len(text) <= 14 {
		return text
	}
	return kinds[0].String() + " and others"
}

func commonest[K named](counts map[K]uint64) string {
	keys, _ := first(ranked(counts), 1)
	return joinNames(keys, "")
}

func numaNotes(r *report.Report, limit limits) []note {
	var texts []string
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.Residency != nil && b.Residency.Note != "" {
			texts = append(texts, bufferName(b)+": "+b.Residency.Note)
		}
	}
	return labelled("numa", layout.Strong, texts, limit.items)
}
