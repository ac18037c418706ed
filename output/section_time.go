package output

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var timeSection = section{blocks: timeBlocks, in: onScreen | onPage}

// The blocks that the page's script narrows to a span of time.
const (
	listOfFindings = "findings"
	tableOfBuffers = "buffers"
	tableOfKinds   = "kinds"
	tableOfThreads = "threads"
	tableOfSites   = "sites"
	tableOfDelays  = "delays"
)

const noSite = "(no stack)"

func timeBlocks(r *report.Report, limit limits) []block {
	switch {
	case len(r.Time.Longest) == 0 && len(r.Time.Totals) == 0:
		return []block{stallBlock(r, limit)} // all that a report without an account has
	case limit.page:
		return []block{delayBlock(r, limit), kindTimeBlock(r), threadTimeBlock(r, limit), siteTimeBlock(r, limit)}
	}
	delays := delayBlock(r, limit)
	if leadsWithLoss(r) {
		delays.Notes = slices.Concat(totalNotes(r, limit), delays.Notes)
	}
	if limit.foldFaulted { // the screen is full, and the verdict has the largest loss
		delays.Notes = nil
	}
	return []block{delays}
}

func spentColumns(names ...string) layout.Table {
	var table layout.Table
	for _, name := range names {
		table.Columns = append(table.Columns, layout.Column{Title: name})
	}
	table.Columns = append(table.Columns,
		layout.Column{Title: "total", Right: true}, layout.Column{Title: "count", Right: true}, layout.Column{Title: "worst", Right: true})
	return table
}

func spentCells(s report.Spent, names ...string) []layout.Cell {
	return layout.Text(append(names, layout.Duration(s.Total), layout.Count(s.Count), layout.Duration(s.Worst))...)
}

func kindTimeBlock(r *report.Report) block {
	s := block{Title: "Time by kind", ID: tableOfKinds, Table: spentColumns("time lost in")}
	s.Table.Columns = append(s.Table.Columns, layout.Column{Title: "reasons"})
	for _, total := range r.Time.Totals {
		s.Table.Add(append(spentCells(total.Spent, total.What.String()), layout.Cell{Text: reasonsOf(&r.Time, total)})...)
	}
	s.Notes = unseenNotes(r)
	return s
}

func unseenNotes(r *report.Report) []note {
	if len(r.Time.Unseen) == 0 {
		return nil
	}
	return []note{{"unseen", layout.Warning, "the trace " + strings.Join(r.Time.Unseen, ", and ")}}
}

// reasonsOf lists the reasons that have a twentieth of a kind's time or more.
func reasonsOf(a *report.TimeAccount, total report.TimeTotal) string {
	var parts []string
	for _, reason := range a.Reasons {
		if reason.What == total.What && reason.Reason != trace.ReasonNone && reason.Total >= total.Total/20 {
			parts = append(parts, reasonName(reason.Why)+" "+layout.Duration(reason.Total))
		}
	}
	return strings.Join(parts, ", ")
}

func threadTimeBlock(r *report.Report, limit limits) block {
	threads, left := first(r.Time.Threads, limit.members)
	s := block{Title: "Time by thread", ID: tableOfThreads, Table: spentColumns("thread"), Notes: leftOut(left, "thread")}
	for _, thread := range threads {
		s.Table.Add(spentCells(thread.Spent, threadName(r, thread.Thread))...)
	}
	return s
}

func siteTimeBlock(r *report.Report, limit limits) block {
	sites, left := first(r.Time.CallSites, limit.members)
	s := block{Title: "Time by call site", ID: tableOfSites, Table: spentColumns("call site", "what"), Notes: leftOut(left, "call site")}
	for _, site := range sites {
		s.Table.Add(spentCells(site.Spent, cmp.Or(site.CallSite, noSite), site.What.String())...)
	}
	return s
}

// totalNotes gives a screen the kinds, threads and call sites that lost most, in a line each.
func totalNotes(r *report.Report, limit limits) []note {
	var kinds, threads, sites []string
	shown := func(i, most int, total time.Duration) bool { return i < most && total >= r.Time.Total/100 }
	for i, total := range r.Time.Totals {
		if shown(i, 4, total.Total) {
			kinds = append(kinds, spentText(total.Spent, total.What))
		}
	}
	for i, thread := range r.Time.Threads {
		if shown(i, 3, thread.Total) && limit.stalls > 1 {
			threads = append(threads, layout.Duration(thread.Total)+" on "+threadName(r, thread.Thread))
		}
	}
	for i, site := range r.Time.CallSites {
		if shown(i, min(3, limit.stalls), site.Total) && limit.stalls > 1 {
			sites = append(sites, layout.Duration(site.Total)+" "+cmp.Or(site.CallSite, noSite)+" ("+site.What.String()+")")
		}
	}
	return append(slices.DeleteFunc([]note{
		{"by kind", layout.Quiet, strings.Join(kinds, ", ")},
		{"by thread", layout.Quiet, strings.Join(threads, ", ")},
		{"by site", layout.Quiet, strings.Join(sites, ", ")},
	}, func(n note) bool { return n.Text == "" }), unseenNotes(r)...)
}

func spentText(s report.Spent, what trace.Activity) string {
	return layout.Duration(s.Total) + " in " + layout.Plural(max(1, s.Count), activityNoun(what))
}

func delayBlock(r *report.Report, limit limits) block {
	s := block{Title: "Longest delays", ID: tableOfDelays, Table: layout.Table{Columns: []layout.Column{
		{Title: "longest delays"}, {Title: "took", Right: true}, {Title: "what"}, {Title: "reason"}, {Title: "thread"}, {Title: "memory"},
		{Title: "verb", Below: "in"}, {Title: "call site", Below: "from"}, {Title: "waited for", Below: "waiting for"},
	}}}
	delays, _ := first(r.Time.Longest, limit.stalls)
	for _, d := range delays {
		s.Table.Add(layout.Text(delayTexts(r, d)...)...)
		if !limit.page { // the notes say it
			s.Table.Rows[len(s.Table.Rows)-1].Cells[len(s.Table.Columns)-1].Text = ""
		}
	}
	s.Notes = reasonNotes(r, delays, limit)
	return s
}

func delayTexts(r *report.Report, d report.Delay) []string {
	what := joinKnown(" ", when(d.Cause != trace.CauseUnknown, d.Cause.String()), d.What.String())
	return []string{
		d.Time.Format(clockFormat), when(d.Unfinished, "≥ ") + layout.Duration(d.Duration), what, reasonName(d.Why),
		threadName(r, d.Thread), cmp.Or(d.Buffer, fileName(d.Mapping)), d.Verb.String(),
		d.CallSite + when(d.CallSiteLine != "", " ("+d.CallSiteLine+")"), blockerText(d.Blocker),
	}
}

// reasonNotes gives the reasons that cost most time, each with its fix.
func reasonNotes(r *report.Report, shown []report.Delay, limit limits) []note {
	var notes []note
	fixes, leads := map[string]bool{}, leadsWithLoss(r)
	for _, reason := range r.Time.Reasons {
		listed := slices.ContainsFunc(shown, func(d report.Delay) bool { return d.What == reason.What && d.Why == reason.Why })
		large := leads && reason.Total >= r.Time.Total/5
		// Unless time is the subject, the reasons that every program meets as it starts get no lines.
		routine := !isWait(reason.Reason) || !limit.page && (reason.Reason == trace.ReasonPreempted || reason.Reason == trace.ReasonIO) &&
			!slices.ContainsFunc(shown, func(d report.Delay) bool { return d.Why == reason.Why && d.Buffer != "" })
		if reason.Fix == "" || fixes[reason.Fix] || len(fixes) >= min(limit.fixes, limit.stalls) || !large && (routine || !listed) {
			continue
		}
		fixes[reason.Fix] = true
		text := spentText(reason.Spent, reason.What)
		if reason.Reason != trace.ReasonNone {
			blocker := longestWith(&r.Time, reason.Why, reason.What).Blocker
			text += ", " + when(reason.Count > 1 && blockerText(blocker) != "", "the longest ") + reasonPhrase(reason.Why, blocker)
			notes = append(notes, note{reason.Reason.String(), layout.Strong, text})
		} else if reason.Worst < trace.LongDelay { // not so in a recording from before there were reasons
			notes = append(notes, note{"short", layout.Strong, text + " of under " + layout.Duration(trace.LongDelay) + " each"})
		}
		notes = append(notes, note{"fix", layout.Good, reason.Fix})
	}
	return notes
}
