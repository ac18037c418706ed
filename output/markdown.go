package output

import (
	"io"
	"regexp"
	"strings"

	"qtrace/internal/layout"
	"qtrace/report"
)

func writeMarkdownReport(w io.Writer, r *report.Report, options Options) error {
	return writeLines(w, reportDocument(r, pageLimits.with(options)).markdown())
}

func writeMarkdownComparison(w io.Writer, c *report.Comparison, _ Options) error {
	return writeLines(w, comparisonDocument(c, pageLimits).markdown())
}

func (d document) markdown() []string {
	lines := []string{"## qtrace: " + markdownText(d.Verdict)}
	notes := func(notes []note) {
		if len(notes) > 0 {
			lines = append(lines, "")
		}
		for _, n := range notes {
			lines = append(lines, "- "+when(n.Label != "", "**"+markdownText(n.Label)+"** ")+markdownText(n.Text))
		}
	}
	notes(d.Alerts)
	for _, s := range d.Blocks {
		lines = append(lines, "", "### "+markdownText(s.Title))
		if len(s.Table.Rows) > 0 {
			lines = append(append(lines, ""), markdownTable(s.Table)...)
		}
		notes(s.Notes)
	}
	lines = append(lines, "", "---")
	notes(d.Footer)
	return lines
}

func markdownTable(table layout.Table) []string {
	lines := []string{"|", "|"}
	for _, column := range table.Columns {
		lines[0] += " " + column.Title + " |"
		lines[1] += " ---" + when(column.Right, ":") + " |"
	}
	for _, row := range table.Rows {
		texts := make([]string, len(row.Cells))
		for i, cell := range row.Cells {
			text := markdownText(cell.Text)
			if text != "" && (cell.Tone == layout.Warning || cell.Tone == layout.Bad) {
				text = "**" + text + "**"
			}
			texts[i] = " " + text + " |"
		}
		lines = append(lines, "|"+when(row.Nested, " ↳")+strings.Join(texts, ""))
	}
	return lines
}

var (
	// An underscore between letters or digits is no emphasis, and names are full of those.
	markdownMarkup = regexp.MustCompile("[\\\\`*\\[\\]<>|~&$!#]|\\b_+|_+\\b")
	// Forges make links of these even when they are escaped, but not inside code.
	markdownLink = regexp.MustCompile(`(?i)@|://|www\.|#\d|:\w+:`)
)

// markdownText makes text inert in the middle of a line.
func markdownText(text string) string {
	words := strings.Split(layout.Printable(text), " ")
	for i, word := range words {
		if markdownLink.MatchString(word) {
			words[i] = "`" + strings.NewReplacer("`", `\x60`, "|", `\x7c`).Replace(word) + "`"
			continue
		}
		words[i] = markdownMarkup.ReplaceAllStringFunc(word, func(markup string) string {
			return `\` + strings.Join(strings.Split(markup, ""), `\`)
		})
	}
	return strings.Join(words, " ")
}
