package layout

import (
	"slices"
	"strings"
)

// Column is one column of a [Table].
type Column struct {
	Title string
	Right bool // holds figures, which are never cut
	// Optional columns go, last first, before any other is cut.
	Optional bool
	// Spare columns go before the optional ones.
	Spare bool
	// Below, if set, keeps the column from being cut or left out. Where the table
	// is too wide, each of its cells goes under its row, after this word.
	Below string
}

// Cell is one value of a [Row]. Its text may be untrusted.
type Cell struct {
	Text string
	Tone Tone
}

// Row has a cell for each column.
type Row struct {
	Cells  []Cell
	Nested bool // it is a part of the last row that is not
}

// Table is rows under a line of titles.
type Table struct {
	Columns []Column
	Rows    []Row
}

// Text returns plain cells.
func Text(texts ...string) []Cell {
	cells := make([]Cell, len(texts))
	for i, text := range texts {
		cells[i].Text = text
	}
	return cells
}

// Add appends a row.
func (t *Table) Add(cells ...Cell) { t.Rows = append(t.Rows, Row{Cells: cells}) }

// Trimmed returns the table without the columns that are empty in every row.
func (t Table) Trimmed() Table {
	if len(t.Rows) == 0 {
		return t
	}
	trimmed := Table{Rows: make([]Row, len(t.Rows))}
	for i, column := range t.Columns {
		if !slices.ContainsFunc(t.Rows, func(row Row) bool { return row.Cells[i].Text != "" }) {
			continue
		}
		trimmed.Columns = append(trimmed.Columns, column)
		for r, row := range t.Rows {
			trimmed.Rows[r] = Row{append(trimmed.Rows[r].Cells, row.Cells[i]), row.Nested}
		}
	}
	return trimmed
}

const (
	gap = "  "
	// keptWidth is what a column of names may take before an optional one goes.
	keptWidth = 28
)

// Lines sets the titles and then each row on a line of at most width columns.
// A row takes more lines only for a column that has Below set.
func (t Table) Lines(width int, color bool) []string {
	t = t.Trimmed()
	grid := t.grid()
	widths := t.fit(grid, width)
	var lines []string
	for r, cells := range grid {
		var line, below []string
		for i, cell := range cells {
			if widths[i] == 0 {
				if word := t.Columns[i].Below; word != "" && r > 0 && cell.Text != "" {
					below = append(below, word, cell.Text)
				}
				continue
			}
			text := Clip(cell.Text, widths[i])
			padding := Pad("", widths[i]-Width(text))
			if text = cell.Tone.Paint(text, color); t.Columns[i].Right {
				line = append(line, padding+text)
			} else {
				line = append(line, text+padding)
			}
		}
		lines = append(lines, strings.TrimRight(strings.Join(line, gap), " "))
		if len(below) > 0 {
			lines = append(lines, clipMiddle(gap+strings.Join(below, " "), width))
		}
	}
	return lines
}

// grid returns the titles and the rows as printable text.
func (t Table) grid() [][]Cell {
	grid := make([][]Cell, 1, 1+len(t.Rows))
	for _, column := range t.Columns {
		grid[0] = append(grid[0], Cell{strings.ToUpper(column.Title), Quiet})
	}
	for _, row := range t.Rows {
		cells := slices.Clone(row.Cells)
		for i := range cells {
			cells[i].Text = Printable(cells[i].Text)
		}
		if row.Nested && len(cells) > 0 {
			cells[0].Text = gap + cells[0].Text
		}
		grid = append(grid, cells)
	}
	return grid
}

// fit returns each column's width, or 0 for one that is left out.
func (t Table) fit(grid [][]Cell, limit int) []int {
	widths := make([]int, len(t.Columns))
	for _, cells := range grid {
		for i, cell := range cells {
			widths[i] = min(limit+1, max(widths[i], Width(cell.Text)))
		}
	}
	for {
		total, widest, optional, spare, movable, last := -len(gap), -1, -1, -1, -1, -1
		for i, width := range widths {
			if width <= 0 {
				widths[i] = 0
				continue
			}
			total, last = total+width+len(gap), i
			if t.Columns[i].Below != "" {
				movable = i
			} else if !t.Columns[i].Right && (widest < 0 || width > widths[widest]) {
				widest = i
			}
			if t.Columns[i].Optional {
				optional = i
			}
			if t.Columns[i].Spare {
				spare = i
			}
		}
		switch {
		case total <= limit || last < 0:
			return widths
		case movable >= 0:
			widths[movable] = 0
		case widest >= 0 && widths[widest] > keptWidth:
			widths[widest]--
		case spare >= 0:
			widths[spare] = 0
		case optional >= 0:
			widths[optional] = 0
		case widest >= 0 && widths[widest] > 8:
			widths[widest]--
		default:
			widths[last] = 0
		}
	}
}
