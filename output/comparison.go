package output

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
)

func comparisonDocument(c *report.Comparison, limit limits) document {
	var d document
	d.Verdict, d.Tone = comparisonVerdict(c)
	d.Alerts = slices.Concat(
		labelled("regression", layout.Bad, c.Regressions, pageLimits.items),
		labelled("caution", layout.Warning, c.Warnings, pageLimits.items))
	remaining := findingBlock(c.Remaining, limit)
	remaining.Title, remaining.ShowTitle = "What remains", true
	d.add(kindChanges(c), verbChanges(c), block{Title: "Cost", Notes: costs(c)}, remaining)
	for i, r := range []*report.Report{c.Before, c.After} {
		if r != nil {
			texts := append([]string{joinKnown("; ", "kernel "+kernel(r), when(scope(r) != "", "only "+scope(r)))}, providers(r)...)
			d.Footer = append(d.Footer, labelled([]string{"before", "after"}[i], layout.Quiet, texts, 1+max(2, limit.items))...)
		}
	}
	return d
}

func comparisonVerdict(c *report.Comparison) (string, layout.Tone) {
	before, after := layout.Count(c.Datapath.Before), layout.Count(c.Datapath.After)
	summary, tone := "data-path faults fell from "+before+" to "+after, layout.Good
	switch {
	case c.Datapath.After > c.Datapath.Before:
		summary = "data-path faults rose from " + before + " to " + after
	case c.Datapath.Before == 0:
		summary, tone = "no data-path fault was seen in either run", layout.Strong
	case c.Datapath.After == c.Datapath.Before:
		summary, tone = "data-path faults stayed at "+before, layout.Warning
	}
	if c.Failure != "" || len(c.Regressions) > 0 || c.Datapath.After > c.Datapath.Before {
		tone = layout.Bad
	} else if !c.Complete || len(c.Warnings) > 0 {
		tone = layout.Warning
	}
	return joinKnown("; ",
		inconclusive(c.Failure), when(!c.Complete, "INCOMPLETE trace"), summary,
		when(c.Total.Moved > 0, layout.Count(c.Total.Moved)+" moved to populate"),
		when(len(c.Regressions) > 0, layout.Plural(len(c.Regressions), "regression"))), tone
}

func arrow(before, after string) layout.Cell {
	if before == after {
		return layout.Cell{Text: before, Tone: layout.Quiet}
	}
	return layout.Cell{Text: before + " → " + after}
}

func countChange(before, after uint64) layout.Cell {
	return arrow(layout.Count(before), layout.Count(after))
}

// faultChange is a count of which fewer is better.
func faultChange(before, after uint64) layout.Cell {
	cell := countChange(before, after)
	if after > before {
		cell.Tone = layout.Bad
	} else if after < before {
		cell.Tone = layout.Good
	}
	return cell
}

func kindChanges(c *report.Comparison) block {
	s := block{Title: "Faults by kind", Table: layout.Table{Columns: []layout.Column{
		{Title: "kind"}, {Title: "buffers", Right: true}, {Title: "datapath", Right: true}, {Title: "populate", Right: true},
		{Title: "pin", Right: true}, {Title: "setup", Right: true}, {Title: "resident", Right: true, Optional: true},
		{Title: "set-up time", Right: true, Optional: true},
	}}}
	add := func(name string, k report.KindChange) {
		b, a := k.Before, k.After
		s.Table.Add(layout.Cell{Text: name}, countChange(b.Buffers, a.Buffers), faultChange(b.Faults.Datapath, a.Faults.Datapath),
			countChange(b.Faults.Populate, a.Faults.Populate), countChange(b.Faults.Pin, a.Faults.Pin), countChange(b.Faults.Setup, a.Faults.Setup),
			arrow(layout.Bytes(b.ResidentBytes), layout.Bytes(a.ResidentBytes)), arrow(cmp.Or(elapsed(b.SetupTime), "0"), cmp.Or(elapsed(a.SetupTime), "0")))
	}
	worst := func(k report.KindChange) uint64 { return max(k.Before.Faults.Datapath, k.After.Faults.Datapath) }
	for _, k := range slices.SortedStableFunc(slices.Values(c.Kinds), func(a, b report.KindChange) int { return cmp.Compare(worst(b), worst(a)) }) {
		add(k.Kind.String(), k)
	}
	if len(c.Kinds) > 1 {
		add("all", c.Total)
	}
	return s
}

func verbChanges(c *report.Comparison) block {
	s := block{Title: "Faults by verb", Table: layout.Table{Columns: []layout.Column{{Title: "verb"}, {Title: "faults", Right: true}}}}
	for _, v := range c.Verbs {
		s.Table.Add(layout.Cell{Text: v.Verb.String()}, faultChange(v.Before, v.After))
	}
	return s
}

// costs says what the change saved and what it cost.
func costs(c *report.Comparison) []note {
	b, a := c.Total.Before, c.Total.After
	if b.Buffers+a.Buffers == 0 {
		return nil
	}
	var notes []note
	if peak := c.PeakMemory; peak.Before > 0 && peak.After > 0 {
		notes = append(notes, note{"peak memory", layout.Quiet, difference(peak.Before, peak.After, layout.Bytes)})
	}
	resident := difference(b.ResidentBytes, a.ResidentBytes, layout.Bytes)
	if c.BuffersDiffer {
		resident = arrow(layout.Bytes(b.ResidentBytes), layout.Bytes(a.ResidentBytes)).Text + ", but not in the same buffers"
	}
	notes = append(notes, note{"in buffers", layout.Quiet, resident})
	if c.Before == nil || c.After == nil || c.Before.Latency && c.After.Latency {
		notes = append(notes,
			note{"set-up", layout.Quiet, difference(b.SetupTime, a.SetupTime, layout.Duration) + " in populate, pin and setup faults"},
			note{"stall", layout.Quiet, difference(b.Stall, a.Stall, layout.Duration) + " in the data path"})
	}
	return notes
}

func difference[T uint64 | time.Duration](before, after T, format func(T) string) string {
	level := func(value T) string { return cmp.Or(when(value == 0, "0"), format(value)) }
	change := "no change"
	if after > before {
		change = format(after-before) + " more"
	} else if after < before {
		change = format(before-after) + " less"
	}
	return change + " (" + arrow(level(before), level(after)).Text + ")"
}
