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

func comparisonDocument(c *report.Comparison, limit limits) document {
	var d document
	d.Verdict, d.Tone = comparisonVerdict(c)
	d.Alerts = slices.Concat(
		labelled("regression", layout.Bad, c.Regressions, pageLimits.items),
		labelled("caution", layout.Warning, c.Warnings, pageLimits.items))
	remaining := findingBlock(c.Remaining, limit)
	remaining.Title, remaining.ShowTitle = "What remains", true
	tables := []block{kindChanges(c), verbChanges(c), ownerChanges(c, limit)}
	if hasRepeats(c) {
		for i := range tables {
			tables[i].Title += ", in the median runs"
		}
		tables[0].ShowTitle = true
		d.add(measureTable(c))
		d.add(tables...)
	} else {
		d.add(append(tables, block{Title: "Cost", Notes: costs(c)})...)
	}
	d.add(findingChanges(c, limit), remaining)
	for i, r := range []*report.Report{c.Before, c.After} {
		if r != nil {
			texts := append([]string{joinKnown("; ", "kernel "+kernel(r), when(scope(r) != "", "only "+scope(r)))}, providers(r)...)
			d.Footer = append(d.Footer, labelled([]string{"before", "after"}[i], layout.Quiet, texts, 1+max(2, limit.items))...)
		}
	}
	return d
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
			arrow(layout.Bytes(b.ResidentBytes), layout.Bytes(a.ResidentBytes)), timeChange(b.SetupTime, a.SetupTime))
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

// ownerChanges has the call sites at which more than the time changed.
func ownerChanges(c *report.Comparison, limit limits) block {
	s := block{Title: "Owners", Table: layout.Table{Columns: []layout.Column{
		{Title: "owner"}, {Title: "object"}, {Title: "created", Right: true}, {Title: "failed", Right: true}, {Title: "held", Right: true},
		{Title: "pinned", Right: true}, {Title: "peak", Right: true, Optional: true}, {Title: "device faults", Right: true},
		{Title: "time", Right: true, Spare: true}, {Title: "via", Below: "through"},
	}}}
	changed, left := first(slices.DeleteFunc(slices.Clone(c.Owners), func(o report.OwnerChange) bool { return !o.Changed() }), limit.items)
	ifAny := func(before, after uint64, cell func(before, after uint64) layout.Cell) layout.Cell {
		if before == 0 && after == 0 {
			return layout.Cell{}
		}
		return cell(before, after)
	}
	bytes := func(before, after uint64) layout.Cell { return arrow(layout.Bytes(before), layout.Bytes(after)) }
	for _, o := range changed {
		b, a := o.Before, o.After
		s.Table.Add(layout.Cell{Text: cmp.Or(o.CallSite, "(unknown)")}, layout.Cell{Text: o.Object.String()}, countChange(b.Created, a.Created),
			ifAny(b.Failed, a.Failed, faultChange), countChange(b.Held, a.Held), ifAny(b.HeldBytes, a.HeldBytes, bytes), ifAny(b.PeakBytes, a.PeakBytes, bytes),
			ifAny(b.DeviceFaults, a.DeviceFaults, faultChange), timeChange(b.Time, a.Time), layout.Cell{Text: o.Via})
	}
	s.Notes = leftOut(left, "changed owner")
	return s
}

func timeChange(before, after time.Duration) layout.Cell {
	return arrow(cmp.Or(elapsed(before), "0"), cmp.Or(elapsed(after), "0"))
}

// findingChanges gives whole messages where there is room, and else a summary for each rule.
func findingChanges(c *report.Comparison, limit limits) block {
	list := func(label string, tone layout.Tone, findings []report.Finding, room int) (notes []note) {
		if len(findings) > room {
			return summaries(label, tone, findings)
		}
		for _, f := range findings {
			notes = append(notes, note{label, tone, f.Rule + ": " + f.Message})
		}
		return notes
	}
	tone, room := layout.Plain, limit.messages/2 // a new finding is also among those that remain
	if len(c.New) > 0 {
		tone = severityTone(c.New[0].Severity)
	}
	if limit.page {
		room = limit.items
	}
	return block{Title: "Findings that changed", Notes: slices.Concat(list("new", tone, c.New, room), list("resolved", layout.Good, c.Resolved, room), undecided(c))}
}

// summaries has a note for each rule, with the kinds of buffer and the verbs or else the call sites.
func summaries(label string, tone layout.Tone, findings []report.Finding) (notes []note) {
	var rules []string
	places := map[string][]string{}
	for _, f := range findings {
		if !slices.Contains(rules, f.Rule) {
			rules = append(rules, f.Rule)
		}
		where := cmp.Or(when(f.Verb != trace.VerbNone, "in "+f.Verb.String()), when(f.CallSite != "", "from "+f.CallSite))
		if place := joinKnown(" ", f.Kind.String(), where); place != "" && !slices.Contains(places[f.Rule], place) {
			places[f.Rule] = append(places[f.Rule], place)
		}
	}
	for _, rule := range rules {
		shown, left := first(places[rule], 6)
		notes = append(notes, note{label, tone, joinKnown(": ", rule, strings.Join(shown, ", ")) + when(left > 0, " and "+layout.Count(left)+" more")})
	}
	return notes
}

func undecided(c *report.Comparison) (notes []note) {
	for _, f := range c.Undecided {
		n := note{"undecided", layout.Warning, f.Rule + ": a finding is only in " + cmp.Or(when(f.InAfter, "AFTER"), "BEFORE") + ", but " + f.Why}
		if !slices.Contains(notes, n) {
			notes = append(notes, n)
		}
	}
	return notes
}

const oneRunLabel = "one run"

// costs says what the change saved and what it cost, in one run on each side.
// It gives no difference of times, since that would pass noise off as a fact.
func costs(c *report.Comparison) []note {
	b, a := c.Total.Before, c.Total.After
	var notes []note
	add := func(label, text string) { notes = append(notes, note{label, layout.Quiet, text}) }
	if peak := c.PeakMemory; peak.Before > 0 && peak.After > 0 {
		add("peak memory", difference(peak.Before, peak.After))
	}
	if c.BuffersDiffer {
		add("in buffers", arrow(layout.Bytes(b.ResidentBytes), layout.Bytes(a.ResidentBytes)).Text+", but not in the same buffers")
	} else if b.Buffers+a.Buffers > 0 {
		add("in buffers", difference(b.ResidentBytes, a.ResidentBytes))
	}
	if m, ok := c.Measure(report.QuantityPinned); ok {
		add("pinned", difference(m.Before.Median, m.After.Median)+" at the peak")
	}
	untimed := len(notes)
	if b.Buffers+a.Buffers > 0 && (c.Before == nil || c.After == nil || c.Before.Latency && c.After.Latency) {
		add("set-up", timeChange(b.SetupTime, a.SetupTime).Text+" in populate, pin and setup faults")
		add("stall", timeChange(b.Stall, a.Stall).Text+" in the data path")
	}
	if m, ok := c.Measure(report.QuantityForkTime); ok {
		add("fork time", medians(m))
	}
	if m, ok := c.Measure(report.QuantityRegisterTime); ok {
		count, _ := c.Measure(report.QuantityRegistrations)
		add("registration", medians(m)+" to register and release "+countOf(count, "region"))
	}
	if count, ok := c.Measure(report.QuantityDeviceFaults); ok {
		stall, timed := c.Measure(report.QuantityDeviceStall)
		add("device", countOf(count, "fault")+when(timed, ", which took "+medians(stall)))
	}
	if len(notes) > untimed {
		add(oneRunLabel, "times vary from run to run; --repeats tells a change from noise")
	}
	return notes
}

func countOf(m report.Measure, noun string) string {
	return when(m.Before.Median != m.After.Median, layout.Count(m.Before.Median)+" → ") + layout.Plural(m.After.Median, noun)
}

func difference(before, after uint64) string {
	change := "no change"
	if after > before {
		change = layout.Bytes(after-before) + " more"
	} else if after < before {
		change = layout.Bytes(before-after) + " less"
	}
	return change + " (" + arrow(amount(report.UnitBytes, before), amount(report.UnitBytes, after)).Text + ")"
}
