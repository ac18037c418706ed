package output

import (
	"cmp"
	"fmt"
	"slices"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var warmingSection = section{blocks: one(warmingBlock), in: onScreen | onPage | inListing}

// whyCold says what each reason means, and what can be done about it.
var whyCold = map[trace.ColdReason]string{
	trace.ColdFailed:     "the kernel did not make them writable, or they were cold again at once; try again",
	trace.ColdUnmapped:   "nothing is mapped there",
	trace.ColdReadOnly:   "the process itself may not write them",
	trace.ColdDevice:     "they belong to a device, which warming never touches",
	trace.ColdShared:     "they are in a shared mapping, whose file warming would dirty",
	trace.ColdUserfault:  "they are under userfaultfd, whose monitor warming would wake",
	trace.ColdDropped:    "they were dropped while pinned, so the device has other pages; see qtrace explain stale-pin",
	trace.ColdUnlisted:   "the process has pins that qtrace cannot list, and they may be such pages that were dropped",
	trace.ColdPinned:     "they are pinned and read-only, and this kernel would copy them away from the device",
	trace.ColdHugePage:   "they are hugetlb pages that a child may share, and a copy could take them from it",
	trace.ColdUnsplit:    "they are DEVX memory whose queues are not known; --kind devx warms all of it",
	trace.ColdMaxBytes:   "--max-bytes is used up; raise it",
	trace.ColdMemory:     "the process's cgroup or the host has too little memory to spare, or the cgroup's limit cannot be read",
	trace.ColdBusy:       "the process's mmap lock, or a fault, took too long; try again",
	trace.ColdPermission: "qtrace may not ptrace the process; run as root, or grant CAP_SYS_PTRACE",
}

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
		text := joinKnown(": ", layout.Plural(w.Left[reason], "page")+" ("+reason.String()+")", whyCold[reason])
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
