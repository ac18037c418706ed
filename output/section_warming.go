package output

import (
	"cmp"
	"fmt"
	"slices"

	"qtrace/internal/coldreason"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var warmingSection = section{blocks: one(warmingBlock), in: onScreen | onPage | inListing}

// warmingBlock has a table only in a listing. A trace has the totals.
func warmingBlock(r *report.Report, limit limits) block {
	w, s := r.Warming, block{Title: "Warming"}
	if w == nil {
		return s
	}
	if r.Mode == trace.ModeList {
		s.Table = warmingTable(r)
	} else {
		s.Notes = append(s.Notes, note{"warmed", layout.Strong, joinKnown("; ", warmingTotals(w),
			when(w.WorstDelay > 0, "at most "+layout.Duration(w.WorstDelay)+" after a creation or a fork"))})
	}
	reasons, unlisted := first(ranked(w.Left), max(3, limit.items))
	if r.Mode == trace.ModeList {
		reasons, unlisted = ranked(w.Left), 0
	}
	for _, reason := range reasons {
		text := joinKnown(": ", layout.Plural(w.Left[reason], "page")+" ("+reason.String()+")", coldreason.Meaning[reason])
		s.Notes = append(s.Notes, note{"left", layout.Warning, text})
	}
	s.Notes = append(s.Notes, leftOut(unlisted, "reason")...)
	return s
}

func warmingTable(r *report.Report) layout.Table {
	table := layout.Table{Columns: []layout.Column{
		{Title: "buffer"}, {Title: "pid", Right: true}, {Title: "size", Right: true},
		{Title: cmp.Or(when(r.Warming.DryRun, "to warm"), "warmed"), Right: true}, {Title: "left cold"},
	}}
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.Warmed > 0 || len(b.LeftCold) > 0 {
			table.Add(slices.Concat(layout.Text(bufferName(b), fmt.Sprint(b.PID), layout.Bytes(sizeOf(b))),
				[]layout.Cell{figure(b.Warmed, layout.Good), {Text: breakdown(b.LeftCold), Tone: layout.Warning}})...)
		}
	}
	return table
}

func warmingTotals(w *report.Warming) string {
	memory := cmp.Or(when(w.AddedBytes == 0, "no"), layout.Bytes(w.AddedBytes)+" of") + " memory"
	if w.DryRun {
		return "would warm " + layout.Plural(w.Pages, "page") + ", and add up to " + layout.Bytes(w.AddedBytes) + " of memory"
	}
	return "warmed " + layout.Plural(w.Pages, "page") + when(w.Pages > 0, " in "+layout.Duration(w.Time)+", which added "+memory)
}

// warmingSummary is the verdict of `qtrace warm`.
func warmingSummary(r *report.Report) (string, layout.Tone) {
	w := r.Warming
	if w.Pages == 0 && len(w.Left) == 0 {
		summary, tone := coldSummary(r)
		return "nothing to warm: " + summary, tone
	}
	totals := when(w.DryRun, "dry run: ") + warmingTotals(w)
	if len(w.Left) > 0 {
		return totals + "; " + layout.Plural(w.LeftPages(), "page") + when(w.DryRun, " would be") + " left cold", layout.Warning
	}
	if w.DryRun {
		return totals, layout.Strong
	}
	summary, tone := coldSummary(r)
	return totals + "; " + summary, tone
}

// warmedMark keeps the verdict of a warmed trace from being taken for the program's own.
func warmedMark(r *report.Report) string {
	return when(r.Warmed() && r.Mode != trace.ModeList, "WARMED by qtrace")
}
