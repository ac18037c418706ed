package output

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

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

// A side is the pictures of one report.
type side struct {
	Title     string
	Timeline  *timeline
	Rings     []ring
	RingsLeft int
	Flames    []flameGraph
}

func writeHTMLReport(w io.Writer, r *report.Report, options Options) error {
	return page{document: reportDocument(r, pageLimits.with(options)), Subtitle: subtitle(r), Sides: []side{sideOf("", r, peak(r))}}.write(w)
}

func writeHTMLComparison(w io.Writer, c *report.Comparison, _ Options) error {
	p := page{document: comparisonDocument(c, pageLimits), Subtitle: "diff"}
	if c.Before != nil && c.After != nil {
		top := max(peak(c.Before), peak(c.After))
		p.Sides = []side{sideOf("Before", c.Before, top), sideOf("After", c.After, top)}
	}
	return p.write(w)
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

func sideOf(title string, r *report.Report, top uint64) side {
	s := side{Title: title, Timeline: timelineOf(r, top), Flames: flameGraphs(r)}
	s.Rings, s.RingsLeft = rings(r)
	return s
}

type timeline struct {
	Bars      []bar
	Peak, End string
}

// A bar's heights are percentages of the tallest.
type bar struct {
	Datapath, Setup, Other float64
	Tip                    string
}

func peak(r *report.Report) uint64 {
	var top uint64
	for _, b := range r.Timeline.Buckets {
		top = max(top, b.Datapath+b.Setup+b.Other)
	}
	return top
}

func percent(part, whole uint64) float64 {
	return float64(int(1e4*float64(part)/float64(max(whole, 1)))) / 100
}

func timelineOf(r *report.Report, top uint64) *timeline {
	if peak(r) == 0 {
		return nil
	}
	step := r.Timeline.Step
	t := &timeline{
		Peak: layout.Plural(top, "fault") + " in " + layout.Duration(step),
		End:  layout.Duration(step * time.Duration(len(r.Timeline.Buckets))),
	}
	// A single fault in the data path must show beside a million others.
	height := func(faults uint64) float64 { return max(percent(faults, top), float64(min(faults, 1))) }
	for i, b := range r.Timeline.Buckets {
		t.Bars = append(t.Bars, bar{height(b.Datapath), height(b.Setup), height(b.Other), fmt.Sprintf(
			"%s: %s datapath, %s setup, %s other%s", step*time.Duration(i), layout.Count(b.Datapath), layout.Count(b.Setup),
			layout.Count(b.Other), when(b.Stall > 0, "; stalled "+elapsed(b.Stall)))})
	}
	return t
}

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

func rings(r *report.Report) (shown []ring, left int) {
	var buffers []*report.Buffer
	for i := range r.Buffers {
		// A doorbell record is a few bytes, with nothing to draw unless it faulted.
		if b := &r.Buffers[i]; b.Kind.IsQueue() && b.Folded == 0 && (b.PageMap != nil || b.Bytes >= r.Host.PageSize) {
			buffers = append(buffers, b)
		}
	}
	slices.SortStableFunc(buffers, worseBuffer)
	buffers, left = first(buffers, maxRings)
	shared, pageSize := len(owners(r)) > 1, max(1, r.Host.PageSize)
	for _, b := range buffers {
		pages := b.PageMap
		if pages == nil {
			count := max(1, b.Bytes/pageSize)
			perCell := (count-1)/maxCells + 1
			pages = &report.PageMap{CellBytes: perCell * pageSize, Cells: strings.Repeat(".", int((count-1)/perCell+1))}
		}
		g := ring{
			Name:    joinKnown(", ", b.String(), when(shared, ownerOf(b).label(len(r.Ranks) > 0))),
			Summary: cmp.Or(when(b.DatapathFaults() > 0, layout.Plural(b.DatapathFaults(), "fault")), when(b.Faults.Populate > 0, "populated")),
			Tip:     fmt.Sprintf("%s at %s; a cell is %s", layout.Bytes(b.Bytes), b.Address, layout.Bytes(pages.CellBytes)),
		}
		for _, cell := range pages.Cells {
			g.Cells = append(g.Cells, cmp.Or(cellClasses[cell], "calm"))
		}
		shown = append(shown, g)
	}
	return shown, left
}
