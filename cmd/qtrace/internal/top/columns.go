package top

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"qtrace/internal/enum"
	"qtrace/internal/layout"
	"qtrace/report"
)

// Order is the column that sorts the table. The zero value is the data-path rate.
type Order uint8

// A column shows one figure of a process or buffer, and sorts by it.
type column struct {
	layout.Column
	name string // for --sort
	cell func(*figures) layout.Cell
	// compare puts first what a reader wants to see first.
	compare func(a, b *figures) int
}

func most[T cmp.Ordered](value func(*figures) T) func(a, b *figures) int {
	return func(a, b *figures) int { return cmp.Compare(value(b), value(a)) }
}

// columns are in the order of Order. On the screen the name comes first.
var columns = []column{
	{
		layout.Column{Title: "datapath/s", Right: true}, "rate",
		func(f *figures) layout.Cell { return rateCell(f.datapathRate, layout.Warning) },
		most(func(f *figures) float64 { return f.datapathRate }),
	},
	{
		layout.Column{Title: "datapath", Right: true}, "datapath",
		func(f *figures) layout.Cell { return figure(f.datapath > 0, layout.Count(f.datapath), layout.Plain) },
		most(func(f *figures) uint64 { return f.datapath }),
	},
	{
		layout.Column{Title: "stall", Right: true}, "stall",
		func(f *figures) layout.Cell { return figure(f.stall > 0, layout.Duration(f.stall), layout.Plain) },
		most(func(f *figures) int64 { return int64(f.stall) }),
	},
	{
		layout.Column{Title: "faults/s", Right: true}, "faults",
		func(f *figures) layout.Cell { return rateCell(f.faultRate, layout.Plain) },
		most(func(f *figures) float64 { return f.faultRate }),
	},
	{
		layout.Column{Title: "pinned", Right: true}, "pinned",
		func(f *figures) layout.Cell { return figure(f.pinned > 0, layout.Bytes(f.pinned), layout.Plain) },
		most(func(f *figures) uint64 { return f.pinned }),
	},
	{
		layout.Column{Title: "held", Right: true, Optional: true}, "held",
		func(f *figures) layout.Cell { return onlyIf(f.held > 0, layout.Cell{Text: layout.Count(f.held)}) },
		most(func(f *figures) uint64 { return f.held }),
	},
	{
		layout.Column{Title: "reg/s", Right: true, Optional: true}, "registrations",
		func(f *figures) layout.Cell {
			return onlyIf(f.registrations > 0, rateCell(f.registerRate, layout.Plain))
		},
		most(func(f *figures) float64 { return f.registerRate }),
	},
	{
		layout.Column{Title: "device/s", Right: true}, "device",
		func(f *figures) layout.Cell {
			return onlyIf(f.deviceFaults > 0, rateCell(f.deviceRate, layout.Warning))
		},
		most(func(f *figures) float64 { return f.deviceRate }),
	},
	{
		layout.Column{Title: "findings"}, "findings",
		func(f *figures) layout.Cell {
			return layout.Cell{Text: cmp.Or(f.rules(), "-"), Tone: severityTone(f.severity())}
		},
		most((*figures).severity),
	},
	{
		layout.Column{Title: "process"}, "name",
		func(f *figures) layout.Cell { return layout.Cell{Text: f.name} },
		func(a, b *figures) int { return strings.Compare(a.name, b.name) },
	},
}

var orderNames = func() enum.Names[Order] {
	var names []string
	for _, c := range columns {
		names = append(names, c.name)
	}
	return enum.New[Order]("order", names...)
}()

func (o Order) String() string { return orderNames.Name(o) }

// MarshalText returns the name.
func (o Order) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (o *Order) UnmarshalText(name []byte) error { return orderNames.Parse(name, o) }

// sorted breaks ties by the data-path count, so that the rows keep their order while all rates are zero.
func sorted[T interface{ row() *figures }](rows []T, order Order, reverse bool) []T {
	rows = slices.Clone(rows)
	slices.SortStableFunc(rows, func(x, y T) int {
		a, b := x.row(), y.row()
		return cmp.Or(columns[order].compare(a, b), cmp.Compare(b.datapath, a.datapath), cmp.Compare(b.queues, a.queues))
	})
	if reverse {
		slices.Reverse(rows)
	}
	return rows
}

func (f *figures) row() *figures { return f }

func figure(some bool, text string, tone layout.Tone) layout.Cell {
	if !some {
		return layout.Cell{Text: "0", Tone: layout.Quiet}
	}
	return layout.Cell{Text: text, Tone: tone}
}

func rateCell(rate float64, tone layout.Tone) layout.Cell {
	return figure(rate > 0, rateText(rate), tone)
}

// rateText never rounds a rate down to zero.
func rateText(rate float64) string {
	if rate > 0 && rate < 0.95 {
		return strconv.FormatFloat(max(rate, 0.1), 'f', 1, 64)
	}
	return layout.Count(uint64(math.Round(rate)))
}

func severityTone(severity report.Severity) layout.Tone {
	switch severity {
	case 0:
		return layout.Quiet
	case report.SeverityNote:
		return layout.Plain
	case report.SeverityError:
		return layout.Bad
	}
	return layout.Warning
}
