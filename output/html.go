package output

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"

	"qtrace/internal/layout"
	"qtrace/report"
)

var (
	//go:embed html/page.html
	pageSource string
	//go:embed html/page.css
	pageStyle string
	//go:embed html/page.js
	pageScript string
)

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{"text": layout.Printable}).Parse(pageSource))
})

type page struct {
	document
	Subtitle string
	Sides    []side // one, or before and after
	Style    template.CSS
	Script   template.JS
	// ScriptHash lets the page's security policy allow this script and no other.
	ScriptHash string
}

// A side is the pictures of one report. Two sides have the same pictures, with the same rows and scales.
type side struct {
	Title, Subtitle string
	Timeline        *timeline
	// Blocks are those that a span of the timeline narrows, so they stand right under it.
	Blocks    []block
	Rings     []ring
	RingsLeft int
	Flames    []flameGraph
}

func writeHTMLReport(w io.Writer, r *report.Report, options Options) error {
	p := page{document: reportDocument(r, pageLimits.with(options)), Subtitle: subtitle(r), Sides: sidesOf(r)}
	if only := &p.Sides[0]; only.Timeline != nil {
		only.Blocks = slices.DeleteFunc(slices.Clone(p.Blocks), func(b block) bool { return b.ID == "" })
		p.Blocks = slices.DeleteFunc(p.Blocks, func(b block) bool { return b.ID != "" })
	}
	return p.write(w)
}

func writeHTMLComparison(w io.Writer, c *report.Comparison, _ Options) error {
	p := page{document: comparisonDocument(c, pageLimits), Subtitle: "diff"}
	if c.Before != nil && c.After != nil {
		p.Sides = sidesOf(c.Before, c.After)
		p.Sides[0].Title, p.Sides[0].Subtitle = "Before", subtitle(c.Before)
		p.Sides[1].Title, p.Sides[1].Subtitle = "After", subtitle(c.After)
	}
	return p.write(w)
}

func sidesOf(reports ...*report.Report) []side {
	sides := make([]side, len(reports))
	timelines, flames := timelinesOf(reports), flameGraphs(reports)
	shown, left := rings(reports)
	for i := range sides {
		sides[i] = side{Timeline: timelines[i], Rings: shown[i], RingsLeft: left, Flames: flames[i]}
	}
	return sides
}

// alignRows gives the items of several reports common rows. The nth item that has some
// key in one report shares its row with the nth that has it in another. A row has nil for a
// report that lacks it, and the rows are in order of first appearance.
func alignRows[T any, K comparable](lists [][]*T, keyOf func(*T) K) [][]*T {
	var rows [][]*T
	byKey := map[K][]int{}
	for side, list := range lists {
		seen := map[K]int{}
		for _, item := range list {
			key := keyOf(item)
			if seen[key] == len(byKey[key]) {
				byKey[key], rows = append(byKey[key], len(rows)), append(rows, make([]*T, len(lists)))
			}
			rows[byKey[key][seen[key]]][side] = item
			seen[key]++
		}
	}
	return rows
}

func (p page) write(w io.Writer) error {
	hash := sha256.Sum256([]byte(pageScript))
	p.Style, p.Script, p.ScriptHash = template.CSS(pageStyle), template.JS(pageScript), base64.StdEncoding.EncodeToString(hash[:])
	var b strings.Builder
	if err := pageTemplate().Execute(&b, p); err != nil {
		return err
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func subtitle(r *report.Report) string {
	var comm string
	if len(r.Processes) > 0 {
		comm = r.Processes[0].Comm
	}
	where := cmp.Or(when(len(r.Ranks) > 0, layout.Plural(len(r.Ranks), "trace")), r.Host.Name)
	return joinKnown(" · ", joinKnown(" ", r.Mode.String(), comm), where, r.Start.Format("2006-01-02 15:04:05 -0700"))
}

func percent(part, whole uint64) float64 {
	return float64(int(1e4*float64(part)/float64(max(whole, 1)))) / 100
}
