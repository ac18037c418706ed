package output

import (
	"cmp"
	"slices"
	"strings"

	"qtrace/internal/layout"
	"qtrace/report"
)

var deviceFaultSection = section{blocks: one(deviceFaultBlock), in: onScreen | onPage}

// deviceFaultBlock has the on-demand registrations on which something happened, those with the longest stall first.
func deviceFaultBlock(r *report.Report, limit limits) block {
	var buffers []*report.Buffer
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.DeviceFaults+b.Invalidations > 0 || b.OnDemand != nil && b.OnDemand.Prefetches > 0 {
			buffers = append(buffers, b)
		}
	}
	detail := func(b *report.Buffer) *report.OnDemand { return cmp.Or(b.OnDemand, &report.OnDemand{}) }
	slices.SortStableFunc(buffers, func(a, b *report.Buffer) int {
		return cmp.Or(cmp.Compare(detail(b).Stall, detail(a).Stall), cmp.Compare(b.DeviceFaults, a.DeviceFaults), cmp.Compare(b.Invalidations, a.Invalidations))
	})
	s := block{Title: "On-demand paging", Table: layout.Table{Columns: []layout.Column{
		{Title: "on demand"}, {Title: "of"}, {Title: "device faults", Right: true}, {Title: "failed", Right: true}, {Title: "stall", Right: true},
		{Title: "worst", Right: true, Spare: true}, {Title: "prefetches", Right: true, Spare: true}, {Title: "invalidations", Right: true}, {Title: "by", Below: "by"},
	}}}
	if len(buffers) == 0 {
		return s
	}
	rows, causes := screenRows(limit), 1
	if limit.page {
		rows, causes = limit.items, 3
	}
	buffers, left := first(buffers, rows)
	shared := len(owners(r)) > 1
	for _, b := range buffers {
		d := detail(b)
		s.Table.Add(slices.Concat(
			layout.Text(bufferName(b), when(shared && b.PID != 0, ownerOf(b).label(len(r.Ranks) > 0))),
			[]layout.Cell{figure(b.DeviceFaults, layout.Warning), {Text: when(d.Failed > 0, layout.Count(d.Failed)), Tone: layout.Bad}},
			layout.Text(elapsed(d.Stall), elapsed(d.WorstStall), when(d.Prefetches > 0, layout.Count(d.Prefetches))),
			[]layout.Cell{figure(b.Invalidations, layout.Plain), {Text: invalidators(d.InvalidatedBy, causes)}})...)
	}
	if rows > 0 {
		s.Notes = leftOut(left, "registration")
	}
	return s
}

func invalidators(all []report.Invalidator, n int) string {
	shown, left := first(all, n)
	var parts []string
	for _, by := range shown {
		parts = append(parts, joinKnown(" in ", by.By, by.CallSite)+when(len(all) > 1, " ("+layout.Count(by.Count)+")"))
	}
	return strings.Join(parts, ", ") + when(left > 0, " and others")
}
