package output

import (
	"io"
	"strings"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

const (
	screenWidth  = 100
	screenHeight = 40
)

// screenLimits are tried in turn until a document fits the screen. The last
// is used even if it does not, since it has no more than one finding for each rule.
var screenLimits = []limits{
	{members: 8, kinds: 100, stalls: 5, advice: 8, messages: 6, fixes: 4, items: 8},
	{members: 3, kinds: 100, stalls: 3, advice: 6, messages: 4, fixes: 3, items: 5},
	{members: 3, kinds: 4, stalls: 3, advice: 4, messages: 2, fixes: 3, items: 4},
	{members: 3, kinds: 4, stalls: 3, advice: 4, messages: 1, fixes: 2, items: 3},
	{members: 1, kinds: 4, stalls: 3, advice: 3, messages: 1, fixes: 2, items: 2},
	{members: 1, kinds: 3, stalls: 2, advice: 2, messages: 1, fixes: 1, items: 1},
	{members: 0, kinds: 2, stalls: 1, advice: 2, messages: 1, fixes: 1, items: 1},
	{members: 0, kinds: 3, stalls: 1, advice: 2, messages: 1, fixes: 1, items: 1, foldFaulted: true},
}

func writeTextReport(w io.Writer, r *report.Report, options Options) error {
	if r.Mode == trace.ModeList {
		return writeLines(w, reportDocument(r, screenLimits[0].with(options)).lines(options.Color))
	}
	return writeScreen(w, options, func(limit limits) document { return reportDocument(r, limit) })
}

func writeTextComparison(w io.Writer, c *report.Comparison, options Options) error {
	return writeScreen(w, options, func(limit limits) document { return comparisonDocument(c, limit) })
}

func writeScreen(w io.Writer, options Options, build func(limits) document) error {
	var lines []string
	for _, limit := range screenLimits {
		if lines = build(limit).lines(options.Color); len(lines) <= screenHeight {
			break
		}
	}
	return writeLines(w, lines)
}

func writeLines(w io.Writer, lines []string) error {
	_, err := io.WriteString(w, strings.Join(lines, "\n")+"\n")
	return err
}

func (d document) lines(color bool) []string {
	lines := noteLines(append(headline(d.Verdict, d.Tone), d.Alerts...), color)
	for _, s := range d.Blocks {
		lines = append(lines, "")
		if s.ShowTitle {
			lines = append(lines, noteLines([]note{{Tone: layout.Strong, Text: s.Title}}, color)...)
		}
		if len(s.Table.Rows) > 0 {
			lines = append(lines, s.Table.Lines(screenWidth, color)...)
		}
		lines = append(lines, noteLines(s.Notes, color)...)
	}
	return append(append(lines, ""), noteLines(d.Footer, color)...)
}

// headline breaks a long verdict between its clauses.
func headline(verdict string, tone layout.Tone) []note {
	lines := []note{{Tone: tone}}
	for _, clause := range strings.SplitAfter(verdict, "; ") {
		if last := lines[len(lines)-1].Text; last != "" && layout.Width(strings.TrimSpace(last+clause)) > screenWidth {
			lines = append(lines, note{Tone: tone})
		}
		lines[len(lines)-1].Text += clause
	}
	for i := range lines {
		lines[i].Text = strings.TrimSpace(lines[i].Text)
	}
	return lines
}

// noteLines hangs each note's text beside its label.
func noteLines(notes []note, color bool) []string {
	gutter := 0
	for _, n := range notes {
		gutter = max(gutter, layout.Width(layout.Printable(n.Label))+2)
	}
	var lines []string
	for i, n := range notes {
		if n.Label == "" {
			for _, line := range layout.Wrap(n.Text, screenWidth) {
				lines = append(lines, n.Tone.Paint(line, color))
			}
			continue
		}
		repeated := i > 0 && n.Tone == layout.Quiet && n.Label == notes[i-1].Label
		lines = append(lines, layout.Hang(when(!repeated, n.Label), n.Tone, n.Text, gutter, screenWidth, color)...)
	}
	return lines
}
