package output

import (
	"slices"

	"qtrace/report"
	"qtrace/trace"
)

// sections lists the parts of a report, from the top of a page down.
var sections = []section{
	findingSection,
	crashSection,
	listingSection,
	rankSection,
	workloadSection,
	bufferSection,
	warmingSection,
	deviceFaultSection,
	ownerSection,
	timeSection,
	madviseSection,
	residencySection,
}

// A section is one part of a report. It gives words and figures, which Text,
// Markdown and HTML each escape and lay out.
type section struct {
	// blocks shows no more than the limits allow, and says what it leaves out.
	// A block without rows and notes is not shown.
	blocks func(*report.Report, limits) []block
	in     view
	// An urgent section stands where the reader looks first: at the top of a
	// page, and on a terminal at the bottom, next to the prompt.
	urgent bool
	// list is for a section whose list in the JSON can grow very long. Any other
	// field of the report is in the JSON by its tag alone.
	list *jsonList
}

// A view is a way to show a report to a person.
type view uint8

const (
	onScreen  view = 1 << iota // a trace, as Text
	onPage                     // a trace, as Markdown or HTML
	inListing                  // what ls found, in any of the three
)

// one is for a section that has a single block.
func one(build func(*report.Report, limits) block) func(*report.Report, limits) []block {
	return func(r *report.Report, limit limits) []block { return []block{build(r, limit)} }
}

func reportDocument(r *report.Report, limit limits) document {
	d := document{Alerts: alerts(r, limit), Footer: footer(r, limit)}
	d.Verdict, d.Tone = verdict(r)
	shown := onScreen
	if r.Mode == trace.ModeList {
		shown = inListing
	} else if limit.page {
		shown = onPage
	}
	var last []block
	for _, s := range sections {
		switch {
		case s.in&shown == 0:
		case s.urgent && shown != onPage:
			last = slices.Concat(s.blocks(r, limit), last)
		default:
			d.add(s.blocks(r, limit)...)
		}
	}
	d.add(last...)
	return d
}
