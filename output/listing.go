package output

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"qtrace/analysis"
	"qtrace/internal/layout"
)

// listing is every buffer, process by process.
func listing(r *analysis.Report) []section {
	var sections []section
	buffers := owners(r)
	for _, p := range r.Processes {
		key := owner{p.Host, p.Rank, p.PID}
		if len(buffers[key]) == 0 {
			continue
		}
		limit := "no memlock limit"
		if p.MemlockLimit >= 0 {
			limit = "memlock limit " + layout.Bytes(uint64(p.MemlockLimit))
		}
		sections = append(sections, section{
			Title: fmt.Sprintf("%s %d%s: ", p.Comm, p.PID, when(len(r.Ranks) > 0, " on "+p.Host)) + joinKnown(", ",
				cmp.Or(when(p.PinnedBytes == 0, "nothing"), layout.Bytes(p.PinnedBytes))+" pinned", limit,
				when(p.DontForkBytes > 0, layout.Bytes(p.DontForkBytes)+" DONTFORK"), layout.Plural(p.MapCount, "mapping")),
			Table:     residencyTable(buffers[key]),
			ShowTitle: true,
		})
		delete(buffers, key)
	}
	return append(sections, section{Title: "NUMA", Notes: numaNotes(r, roomy)})
}

// residencySection starts with the buffers that will fault.
func residencySection(r *analysis.Report, limit limits) section {
	var read []*analysis.Buffer
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.Residency != nil && len(r.Ranks) == 0 {
			read = append(read, b)
		}
	}
	slices.SortStableFunc(read, func(a, b *analysis.Buffer) int { return cmp.Compare(coldPages(b), coldPages(a)) })
	read, left := first(read, limit.items)
	return section{Title: "Pages, as last seen", Table: residencyTable(read), Notes: leftOut(left, "buffer")}
}

func residencyTable(buffers []*analysis.Buffer) layout.Table {
	table := layout.Table{Columns: []layout.Column{
		{Title: "buffer"}, {Title: "address", Right: true}, {Title: "size", Right: true}, {Title: "resident", Right: true},
		{Title: "cold", Right: true}, {Title: "huge", Right: true}, {Title: "node/dev", Right: true}, {Title: "memory"}, {Title: "source", Optional: true},
	}}
	buffers = slices.Clone(buffers)
	slices.SortStableFunc(buffers, func(a, b *analysis.Buffer) int {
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
		table.Add(slices.Concat(layout.Text(bufferName(b), b.Address.String(), layout.Bytes(b.Bytes)), pages,
			layout.Text(b.Backing.String()+when(b.DontFork, ",dontfork"), b.Source.String()))...)
	}
	return table
}
