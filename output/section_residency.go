package output

import (
	"cmp"
	"slices"
	"strconv"

	"qtrace/internal/layout"
	"qtrace/report"
)

var residencySection = section{blocks: one(residencyBlock), in: onPage}

// residencyBlock starts with the buffers that will fault.
func residencyBlock(r *report.Report, limit limits) block {
	var read []*report.Buffer
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.Residency != nil && len(r.Ranks) == 0 {
			read = append(read, b)
		}
	}
	slices.SortStableFunc(read, func(a, b *report.Buffer) int { return cmp.Compare(coldPages(b), coldPages(a)) })
	read, left := first(read, limit.items)
	return block{Title: "Pages, as last seen", Table: residencyTable(read), Notes: leftOut(left, "buffer")}
}

func residencyTable(buffers []*report.Buffer) layout.Table {
	table := layout.Table{Columns: []layout.Column{
		{Title: "buffer"}, {Title: "address", Right: true}, {Title: "size", Right: true}, {Title: "resident", Right: true},
		{Title: "cold", Right: true}, {Title: "huge", Right: true}, {Title: "node/dev", Right: true}, {Title: "memory"}, {Title: "source", Optional: true},
	}}
	buffers = slices.Clone(buffers)
	slices.SortStableFunc(buffers, func(a, b *report.Buffer) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Object, b.Object), cmp.Compare(a.Number, b.Number), cmp.Compare(a.Kind, b.Kind))
	})
	for _, b := range buffers {
		pages := layout.Text("?", "", "", "")
		if state := b.Residency; state != nil {
			pages = []layout.Cell{
				{Text: layout.Count(state.Resident) + "/" + layout.Count(state.Pages)},
				figure(coldPages(b), layout.Warning),
				{Text: when(state.Huge > 0, layout.Count(state.Huge))},
				{Text: when(state.Node >= 0, strconv.Itoa(state.Node)+when(state.DeviceNode >= 0, "/"+strconv.Itoa(state.DeviceNode)))},
			}
			if !b.Kind.IsQueue() {
				pages[1] = layout.Cell{}
			}
		}
		table.Add(slices.Concat(layout.Text(bufferName(b), b.Address.String(), layout.Bytes(sizeOf(b))), pages,
			layout.Text(b.Backing.String()+when(b.DontFork, ",dontfork"), b.Source.String()))...)
	}
	return table
}
