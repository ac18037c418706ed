package verify

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"qtrace/internal/layout"
	"qtrace/report"
)

const width = 100

// A page collects the text to write.
type page struct {
	strings.Builder
	color bool
}

// item writes a label, and beside it text that wraps under itself.
func (p *page) item(label layout.Cell, column int, text string) {
	lead := label.Tone.Paint(label.Text, p.color) + layout.Pad("", column-layout.Width(label.Text))
	for _, line := range layout.Wrap(text, width-column) {
		fmt.Fprintln(p, lead+line)
		lead = layout.Pad("", column)
	}
}

func (p *page) line(tone layout.Tone, text string) {
	for _, line := range layout.Wrap(text, width) {
		fmt.Fprintln(p, tone.Paint(line, p.color))
	}
}

// nameColumn has room for the name of any scenario.
const nameColumn = 10

// WriteList writes each scenario's name and summary.
func WriteList(w io.Writer, color bool) error {
	p := &page{color: color}
	for _, s := range scenarios {
		p.item(layout.Cell{Text: s.name, Tone: layout.Strong}, nameColumn, s.summary)
	}
	_, err := io.WriteString(w, p.String())
	return err
}

// WriteText writes the verdict, and then each scenario's variants side by side.
func (r *Result) WriteText(w io.Writer, color bool) error {
	p := &page{color: color}
	p.line(r.headline())
	host := r.Scenarios[0].Report.Host
	p.line(layout.Quiet, fmt.Sprintf("Linux %s, %s, %s pages; rings of %s × %d bytes", host.Kernel,
		host.Arch, layout.Bytes(host.PageSize), layout.Count(r.Depth), r.EntryBytes))
	p.warnings(r.Scenarios)
	for rest := r.Scenarios; len(rest) > 0; {
		n := 1
		if len(rest) > 1 && len(rest[0].Variants) == 1 && len(rest[1].Variants) == 1 {
			n = 2
		}
		p.group(rest[:n])
		rest = rest[n:]
	}
	fmt.Fprintln(p)
	p.line(layout.Quiet, "This tests qtrace's own allocator, alloc, and not the installed RDMA provider.")
	p.line(layout.Quiet, "To test that, trace a program that uses it: qtrace run -- COMMAND")
	_, err := io.WriteString(w, p.String())
	return err
}

func (r *Result) headline() (layout.Tone, string) {
	var passed int
	var failed, skipped []string
	for _, s := range r.Scenarios {
		switch {
		case s.Skipped != "":
			skipped = append(skipped, s.Name)
		case slices.ContainsFunc(s.Variants, func(v Variant) bool { return !v.OK }):
			failed = append(failed, s.Name)
		default:
			passed++
		}
	}
	var skips string
	if len(skipped) > 0 {
		skips = "; " + strings.Join(skipped, ", ") + " skipped"
	}
	switch verdict := r.Verdict(); {
	case verdict == report.Failed:
		return layout.Bad, fmt.Sprintf("Failed: %s (%d passed%s)", strings.Join(failed, ", "), passed, skips)
	case verdict == report.Inconclusive:
		return layout.Warning, "Inconclusive: no check failed, but the tracer missed something" + skips
	case passed == 0:
		return layout.Warning, "Nothing was verified" + skips
	}
	return layout.Good, layout.Plural(passed, "scenario") + " passed, and qtrace's counts equal the kernel's" + skips
}

func (p *page) warnings(scenarios []Scenario) {
	var said []string
	say := func(tone layout.Tone, text string) {
		if !slices.Contains(said, text) {
			said = append(said, text)
			p.line(tone, text)
		}
	}
	for _, s := range scenarios {
		for _, why := range s.Repeats {
			say(layout.Quiet, s.Name+" was repeated: "+why.explained())
		}
		for _, reason := range s.Report.Incomplete {
			say(layout.Warning, "The trace is incomplete: "+reason)
		}
	}
}

// group writes scenarios that share a table.
func (p *page) group(group []Scenario) {
	fmt.Fprintln(p)
	var variants []Variant
	for _, s := range group {
		p.item(layout.Cell{Text: s.Name, Tone: layout.Strong}, nameColumn, s.Summary)
		if s.Skipped != "" {
			p.item(layout.Cell{Text: "skipped", Tone: layout.Warning}, nameColumn, s.Skipped)
			return
		}
		variants = append(variants, s.Variants...)
	}
	fmt.Fprintln(p)
	for _, line := range sideBySide(variants).Lines(width, p.color) {
		fmt.Fprintln(p, line)
	}
	fmt.Fprintln(p)
	for _, v := range variants {
		p.verdict(&v)
	}
}

func (p *page) verdict(v *Variant) {
	if v.OK {
		p.item(layout.Cell{Text: "ok", Tone: layout.Good}, len("ok  "), v.Name+": "+v.meaning)
	}
	fail := func(format string, checks []Check) {
		for _, c := range checks {
			if c.failed() {
				p.item(layout.Cell{Text: "FAIL", Tone: layout.Bad}, len("FAIL  "),
					v.Name+": "+fmt.Sprintf(format, c.What, layout.Count(c.Got), layout.Count(c.Want)))
			}
		}
	}
	fail("while %s, qtrace counted %s faults and getrusage %s", v.Getrusage)
	fail("%s: %s, expected %s", v.Checks)
}
