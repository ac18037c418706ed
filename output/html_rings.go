package output

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// A ring is the page map of a queue buffer.
type ring struct {
	Name, Summary, Tip string
	Cells              []string // style classes
}

const (
	maxRings = 48
	maxCells = 128
)

var cellClasses = map[rune]string{'d': "datapath", 's': "setup"}

// ringKey is what stays the same of a ring from one run to the next, as its number and address do not.
type ringKey struct {
	rank int
	kind trace.Kind
	role report.Role
	name string
}

// rings returns the same rows for each report, the one that is worst in any of them first.
func rings(reports []*report.Report) (shown [][]ring, left int) {
	lists := make([][]*report.Buffer, len(reports))
	for side, r := range reports {
		for i := range r.Buffers {
			// A doorbell record is a few bytes, with nothing to draw unless it faulted.
			if b := &r.Buffers[i]; b.Kind.IsQueue() && b.Folded == 0 && (b.PageMap != nil || b.Bytes >= r.Host.PageSize || len(reports) > 1) {
				lists[side] = append(lists[side], b)
			}
		}
	}
	rows := alignRows(lists, func(b *report.Buffer) ringKey { return ringKey{b.Rank, b.Kind, b.Role, b.Name} })
	rows = slices.DeleteFunc(rows, func(row []*report.Buffer) bool {
		return !slices.ContainsFunc(row, func(b *report.Buffer) bool {
			return b != nil && (b.PageMap != nil || b.Bytes >= reports[0].Host.PageSize)
		})
	})
	slices.SortStableFunc(rows, func(x, y []*report.Buffer) int { return worseBuffer(worstOfRow(x), worstOfRow(y)) })
	rows, left = first(rows, maxRings)
	shown = make([][]ring, len(reports))
	for side, r := range reports {
		shared := len(owners(r)) > 1
		for _, row := range rows {
			g := ring{Name: "not in this run"}
			if b := row[side]; b != nil {
				g = ringOf(b, max(1, r.Host.PageSize), len(reports) > 1)
				g.Name = joinKnown(", ", b.String(), when(shared, ownerOf(b).label(len(r.Ranks) > 0)))
			}
			shown[side] = append(shown[side], g)
		}
	}
	return shown, left
}

func worstOfRow(row []*report.Buffer) (worst *report.Buffer) {
	for _, b := range row {
		if b != nil && (worst == nil || worseBuffer(b, worst) < 0) {
			worst = b
		}
	}
	return worst
}

func ringOf(b *report.Buffer, pageSize uint64, showZero bool) ring {
	pages := b.PageMap
	if pages == nil {
		count := max(1, b.Bytes/pageSize)
		perCell := (count-1)/maxCells + 1
		pages = &report.PageMap{CellBytes: perCell * pageSize, Cells: strings.Repeat(".", int((count-1)/perCell+1))}
	}
	faults := b.DatapathFaults()
	g := ring{
		Summary: joinKnown(", ", when(faults > 0 || showZero, layout.Plural(faults, "fault")), when(faults == 0 && b.Faults.Populate > 0, "populated")),
		Tip:     fmt.Sprintf("%s at %s; a cell is %s", layout.Bytes(b.Bytes), b.Address, layout.Bytes(pages.CellBytes)),
	}
	for _, cell := range pages.Cells {
		g.Cells = append(g.Cells, cmp.Or(cellClasses[cell], "calm"))
	}
	return g
}
