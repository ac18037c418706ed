package output

import (
	"cmp"
	"slices"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var madviseSection = section{blocks: one(madviseBlock), in: onScreen | onPage}

func madviseBlock(r *report.Report, limit limits) block {
	s := block{Title: "madvise", Table: layout.Table{Columns: []layout.Column{
		{Title: "madvise"}, {Title: "calls", Right: true}, {Title: "failed", Right: true}, {Title: "bytes", Right: true},
		{Title: "time", Right: true}, {Title: "process_madvise", Right: true}, {Title: "on"},
	}}}
	add := func(name string, m report.Madvise, on string, nested bool) {
		s.Table.Rows = append(s.Table.Rows, layout.Row{Nested: nested, Cells: slices.Concat(
			layout.Text(name, layout.Count(m.Calls)), []layout.Cell{figure(m.Failed, layout.Warning)},
			layout.Text(layout.Bytes(m.Bytes), elapsed(m.Time), when(m.Remote > 0, layout.Count(m.Remote)), on))})
	}
	worstFirst := func(a, b report.Madvise) int {
		return cmp.Or(cmp.Compare(b.Failed, a.Failed), cmp.Compare(b.Calls, a.Calls), cmp.Compare(b.Bytes, a.Bytes))
	}
	type advised struct {
		buffer *report.Buffer
		report.Madvise
	}
	byAdvice := map[trace.Advice][]advised{}
	for i := range r.Buffers {
		for _, m := range r.Buffers[i].Madvise {
			byAdvice[m.Advice] = append(byAdvice[m.Advice], advised{&r.Buffers[i], m})
		}
	}
	totals, left := first(slices.SortedStableFunc(slices.Values(r.Madvise), worstFirst), limit.advice)
	for _, total := range totals {
		buffers := byAdvice[total.Advice]
		if len(buffers) == 1 {
			add(total.Advice.String(), total, bufferName(buffers[0].buffer), false)
			continue
		}
		add(total.Advice.String(), total, when(len(buffers) > 0, layout.Plural(len(buffers), "buffer")), false)
		slices.SortStableFunc(buffers, func(a, b advised) int { return worstFirst(a.Madvise, b.Madvise) })
		buffers, unlisted := first(buffers, limit.members)
		if limit.page {
			s.Notes = append(s.Notes, leftOut(unlisted, total.Advice.String()+" buffer")...)
		}
		for _, b := range buffers {
			add(bufferName(b.buffer), b.Madvise, "", true)
		}
	}
	s.Notes = append(s.Notes, leftOut(left, "advice value")...)
	return s
}
