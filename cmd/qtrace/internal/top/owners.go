package top

import (
	"cmp"
	"slices"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// shownOwners is how many call sites stand above a process's buffers.
const shownOwners = 8

func (p *process) addOwner(o *report.Owner) {
	p.owners = append(p.owners, o)
	p.held += o.Held
	p.deviceFaults += o.DeviceFaults
	if o.Object == trace.ObjectMR {
		p.registrations += o.Created
	}
}

// ownerLines has the call sites that hold most, or else took longest.
func (s *screen) ownerLines(p *process) []string {
	if len(p.owners) == 0 {
		return nil
	}
	table := layout.Table{Columns: []layout.Column{
		{Title: "owner"}, {Title: "object"}, {Title: "created", Right: true}, {Title: "failed", Right: true}, {Title: "held", Right: true},
		{Title: "pinned", Right: true}, {Title: "peak", Right: true, Optional: true}, {Title: "time", Right: true}, {Title: "via", Optional: true},
	}}
	count := func(n uint64, tone layout.Tone) layout.Cell { return figure(n > 0, layout.Count(n), tone) }
	bytes := func(n uint64) layout.Cell { return figure(n > 0, layout.Bytes(n), layout.Plain) }
	for _, o := range p.owners[:min(len(p.owners), shownOwners)] {
		unknown, spent := "(no call site)", o.CreateTime+o.DestroyTime
		if o.Created+o.Failed == 0 {
			unknown = "(before the trace)"
		}
		table.Add(slices.Concat(layout.Text(cmp.Or(o.CallSite, unknown), o.Object.String()), []layout.Cell{
			count(o.Created, layout.Plain), count(o.Failed, layout.Warning), count(o.Held, layout.Plain), bytes(o.HeldBytes), bytes(o.PeakBytes),
			figure(spent > 0, layout.Duration(spent), layout.Plain), {Text: o.Via},
		})...)
	}
	lines := append([]string{""}, table.Lines(s.width, s.color)...)
	if left := len(p.owners) - shownOwners; left > 0 {
		lines = append(lines, s.paint(layout.Quiet, "… and "+layout.Plural(left, "more owner")))
	}
	return lines
}

// onlyIf empties a cell, and a column whose cells are all empty is not shown.
func onlyIf(applies bool, cell layout.Cell) layout.Cell {
	if !applies {
		return layout.Cell{}
	}
	return cell
}
