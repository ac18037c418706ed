package output

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"qtrace/internal/layout"
	"qtrace/report"
)

const (
	commitWidth = 72
	// With an indent, git takes no line for a comment, a trailer or the start of a patch.
	commitIndent = "  "
)

var commitLimits = limits{messages: 1, items: 4}

// writeCommitComparison writes the body of a commit message. It leaves out the fixes, and
// the paths and process ids of the author's machine.
func writeCommitComparison(w io.Writer, c *report.Comparison, _ Options) error {
	verdict, _ := comparisonVerdict(c)
	runs := "one run on each side"
	if hasRepeats(c) {
		runs = fmt.Sprintf("medians of %d and %d runs", c.Runs.Before, c.Runs.After)
	}
	lines := []string{"Measured with qtrace, " + runs + ":"}
	kinds := kindChanges(c)
	kinds.Table.Rows = slices.DeleteFunc(kinds.Table.Rows, func(row layout.Row) bool {
		return !slices.ContainsFunc(row.Cells[1:len(row.Cells)-1], func(cell layout.Cell) bool { return cell.Tone != layout.Quiet })
	})
	cost := measureTable(c)
	if !hasRepeats(c) {
		cost = block{Notes: costs(c)}
		if last := len(cost.Notes) - 1; last >= 0 && cost.Notes[last].Label == oneRunLabel {
			cost.Notes[last].Text = "the times vary from run to run"
		}
	}
	owners := ownerChanges(c, commitLimits)
	owners.Notes = nil
	for _, s := range []block{
		{Notes: []note{{Text: verdict}}},
		{Notes: slices.Concat(labelled("regression", layout.Bad, c.Regressions, pageLimits.items), labelled("caution", layout.Warning, c.Warnings, pageLimits.items))},
		kinds, owners, cost,
		{Notes: slices.Concat(summaries("new", layout.Plain, c.New), summaries("resolved", layout.Plain, c.Resolved), undecided(c), summaries("remains", layout.Plain, c.Remaining))},
		{Notes: commitSides(c)},
	} {
		if body := asciiLines(s, commitWidth-len(commitIndent)); len(body) > 0 {
			lines = append(lines, "")
			for _, line := range body {
				lines = append(lines, strings.TrimRight(commitIndent+line, " "))
			}
		}
	}
	return writeLines(w, lines)
}

func commitSides(c *report.Comparison) (notes []note) {
	for i, r := range []*report.Report{c.Before, c.After} {
		if r == nil {
			continue
		}
		var parts []string
		for _, library := range r.Libraries {
			if name := path.Base(library.Path); library.Provider && !slices.Contains(parts, name) {
				parts = append(parts, name)
			}
		}
		text := joinKnown("; ", strings.Join(parts, ", "), "kernel "+kernel(r), when(scope(r) != "", "only "+scope(r)))
		notes = append(notes, note{Label: []string{"before", "after"}[i], Text: text})
	}
	if len(notes) == 2 && notes[0].Text == notes[1].Text {
		return []note{{Label: "both", Text: notes[0].Text}}
	}
	return notes
}

var asciiSigns = strings.NewReplacer("→", "->", "µ", "u", "×", "x", "± ", "+-", "…", "...", "≥", ">=")

// ascii spells out any other character as Go would.
func ascii(text string) string {
	var b strings.Builder
	for _, r := range asciiSigns.Replace(layout.Printable(text)) {
		if r < utf8.RuneSelf {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		}
	}
	return b.String()
}

// asciiLines turns the text into ASCII before it is laid out, since that changes its width.
func asciiLines(s block, width int) (lines []string) {
	for _, row := range s.Table.Rows {
		for i := range row.Cells {
			row.Cells[i].Text = ascii(row.Cells[i].Text)
		}
	}
	if len(s.Table.Rows) > 0 {
		lines = s.Table.Lines(width, false)
	}
	gutter := 0
	for _, n := range s.Notes {
		gutter = max(gutter, len(n.Label)+2)
	}
	for _, n := range s.Notes {
		if n.Label == "" {
			lines = append(lines, layout.Wrap(ascii(n.Text), width)...)
		} else {
			lines = append(lines, layout.Hang(n.Label, layout.Plain, ascii(n.Text), gutter, width, false)...)
		}
	}
	for i := range lines {
		lines[i] = strings.ReplaceAll(lines[i], "…", "~") // the mark of a cell that was cut
	}
	return lines
}
