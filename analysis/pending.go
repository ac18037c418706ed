package analysis

import "qtrace/trace"

// Analyzer takes the events of one stream. It is not safe for concurrent use.
type Analyzer struct{}

// New returns an Analyzer that has seen no event.
func New(Options) *Analyzer { return &Analyzer{} }

// Add takes the next event. Not implemented yet.
func (a *Analyzer) Add(trace.Event) {}

// Report returns the report on the events so far. Not implemented yet.
func (a *Analyzer) Report() *Report { return &Report{Schema: Schema} }

// Compare says what changed from before to after. Not implemented yet.
func Compare(before, after *Report) *Comparison { return &Comparison{Before: before, After: after} }

// Merger merges reports, one at a time. The zero value is ready for use.
type Merger struct{}

// Add merges in a report. Not implemented yet.
func (m *Merger) Add(*Report) {}

// Report returns the merged report; that of a single report is that report. Not implemented yet.
func (m *Merger) Report() *Report { return &Report{Schema: Schema} }

// ParseReport reads the JSON form of a report. Not implemented yet.
func ParseReport([]byte) (*Report, error) { return &Report{Schema: Schema}, nil }

func ruleNames() []string { return []string{RuleDatapathFault} }
