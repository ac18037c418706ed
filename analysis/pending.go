package analysis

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
