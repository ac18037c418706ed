package verify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// A section is the rows under one heading. It is shown if it applies to any variant.
type section struct {
	heading string
	applies func(*Variant) bool
	rows    []row
}

// A row is shown if any of its cells has text.
type row struct {
	label string
	cell  func(*Variant) layout.Cell
}

func posted(v *Variant) bool { return v.Observed.Posts > 0 }
func always(*Variant) bool   { return true }

func countRow(label string, count func(*Variant) uint64) row {
	return row{label, func(v *Variant) layout.Cell { return layout.Cell{Text: layout.Count(count(v))} }}
}

func bytesRow(label string, bytes func(*Observed) uint64) row {
	return row{label, func(v *Variant) layout.Cell { return layout.Cell{Text: layout.Bytes(bytes(&v.Observed))} }}
}

func timeRow(label string, of func(Times) time.Duration) row {
	return row{label, func(v *Variant) layout.Cell { return layout.Cell{Text: layout.Duration(of(v.Times))} }}
}

func getrusageRow(window string) row {
	return row{"on any memory, while " + window, func(v *Variant) (cell layout.Cell) {
		for _, c := range v.Getrusage {
			if c.What == window && c.failed() {
				cell = layout.Cell{Text: layout.Count(c.Got) + " ≠ " + layout.Count(c.Want), Tone: layout.Bad}
			} else if c.What == window {
				cell.Text = layout.Count(c.Got) + " = " + layout.Count(c.Want)
			}
		}
		return cell
	}}
}

func datapathCell(v *Variant) layout.Cell {
	if v.Faults.Datapath == 0 {
		return layout.Cell{Text: "0", Tone: layout.Good}
	}
	return layout.Cell{Text: layout.Count(v.Faults.Datapath), Tone: layout.Warning}
}

func childCell(v *Variant) layout.Cell {
	switch child := v.Observed.Child; {
	case child == nil:
		return layout.Cell{}
	case child.Signal != "":
		return layout.Cell{Text: "dies of " + child.Signal, Tone: layout.Warning}
	case child.SawData:
		return layout.Cell{Text: "sees the data"}
	}
	return layout.Cell{Text: "sees other data", Tone: layout.Bad}
}

// kindRows splits the data-path faults by the kinds that took any.
func kindRows(variants []Variant) (rows []row) {
	var kinds []trace.Kind
	for _, v := range variants {
		for kind, faults := range v.Datapath {
			if faults > 0 {
				kinds = append(kinds, kind)
			}
		}
	}
	slices.Sort(kinds)
	for _, kind := range slices.Compact(kinds) {
		rows = append(rows, countRow("  "+kind.String(), func(v *Variant) uint64 { return v.Datapath[kind] }))
	}
	return rows
}

func sections(variants []Variant) []section {
	return []section{
		{"Faults on the queues", posted, append([]row{
			countRow("populate: taken by the kernel", func(v *Variant) uint64 { return v.Faults.Populate }),
			countRow("setup: before the queue is ready", func(v *Variant) uint64 { return v.Faults.Setup }),
			{"datapath: while posting", datapathCell},
		}, kindRows(variants)...)},
		{fmt.Sprintf("Time, untraced, best of %d runs", timedRuns), posted, []row{
			timeRow("to allocate", func(t Times) time.Duration { return t.Allocate }),
			timeRow("per post, p50", func(t Times) time.Duration { return t.P50 }),
			timeRow("per post, p99", func(t Times) time.Duration { return t.P99 }),
			timeRow("per post, worst", func(t Times) time.Duration { return t.Worst }),
		}},
		{"Fork", func(v *Variant) bool { return v.DontFork > 0 || v.Observed.Child != nil }, []row{
			{"DONTFORK / DOFORK calls", func(v *Variant) layout.Cell {
				return layout.Cell{Text: layout.Count(v.DontFork) + " / " + layout.Count(v.DoFork)}
			}},
			bytesRow("kept from a child", func(o *Observed) uint64 { return o.DontForkBytes }),
			bytesRow("still kept once freed", func(o *Observed) uint64 { return o.DontForkLeft }),
			{"the child", childCell},
		}},
		{"Custom allocator", func(v *Variant) bool { return v.Observed.Lent > 0 }, []row{
			countRow("blocks lent", func(v *Variant) uint64 { return v.Observed.Lent }),
			countRow("blocks handed back", func(v *Variant) uint64 { return v.Observed.Returned }),
		}},
		{"Pool", func(v *Variant) bool { return v.Observed.SlowPosts > 0 }, []row{
			countRow("posts that had to ask it", func(v *Variant) uint64 { return v.Observed.SlowPosts }),
			bytesRow("size once the QP is idle", func(o *Observed) uint64 { return o.IdlePoolBytes }),
		}},
		{"Self-check: qtrace = getrusage", always, []row{getrusageRow(allocating), getrusageRow(posting)}},
	}
}

func sideBySide(variants []Variant) layout.Table {
	table := layout.Table{Columns: []layout.Column{{}}}
	for _, v := range variants {
		table.Columns = append(table.Columns, layout.Column{Title: layout.Pad("", 12-len(v.Name)) + v.Name, Right: true})
	}
	add := func(label layout.Cell, nested bool, cell func(*Variant) layout.Cell) {
		cells, shown := []layout.Cell{label}, !nested
		for i := range variants {
			cells = append(cells, cell(&variants[i]))
			shown = shown || cells[i+1].Text != ""
		}
		if shown {
			table.Rows = append(table.Rows, layout.Row{Cells: cells, Nested: nested})
		}
	}
	for _, s := range sections(variants) {
		if !slices.ContainsFunc(variants, func(v Variant) bool { return s.applies(&v) }) {
			continue
		}
		add(layout.Cell{Text: s.heading, Tone: layout.Strong}, false, func(*Variant) layout.Cell { return layout.Cell{} })
		for _, r := range s.rows {
			add(layout.Cell{Text: r.label}, true, r.cell)
		}
	}
	add(layout.Cell{Text: "Findings", Tone: layout.Strong}, false, func(v *Variant) layout.Cell {
		if len(v.Findings) == 0 {
			return layout.Cell{Text: "none"}
		}
		return layout.Cell{Text: strings.Join(v.Findings, ", ")}
	})
	return table
}
