// Package output writes reports, comparisons and streams of events in each of
// qtrace's formats.
//
// Names come from the traced process and are not trusted. Every format writes
// them so that whatever reads it sees only text.
package output

import (
	"fmt"
	"io"
	"strings"

	"qtrace/internal/enum"
	"qtrace/report"
)

// Format is a way to write what a trace showed. The zero value is Text.
type Format uint8

// The formats.
const (
	Text Format = iota
	JSON
	Markdown
	HTML
	Pprof
	Folded
	Perfetto
	JSONL
	Commit // of a comparison only: ASCII in 72 columns, for a commit message
)

// Options adjust a format to where it is going.
type Options struct {
	Color bool // use a terminal's colours in Text
	Long  bool // give each buffer that ls found a row of its own
}

// formats has, for each format, the writers that it offers.
var formats = [...]struct {
	name       string
	report     func(io.Writer, *report.Report, Options) error
	comparison func(io.Writer, *report.Comparison, Options) error
	events     func() eventEncoder
}{
	Text:     {"text", writeTextReport, writeTextComparison, newTextEvents},
	JSON:     {"json", writeJSONReport, writeJSONComparison, nil},
	Markdown: {"markdown", writeMarkdownReport, writeMarkdownComparison, nil},
	HTML:     {"html", writeHTMLReport, writeHTMLComparison, nil},
	Pprof:    {"pprof", writePprof, nil, nil},
	Folded:   {"folded", writeFolded, nil, nil},
	Perfetto: {"perfetto", nil, nil, newPerfettoEvents},
	JSONL:    {"jsonl", nil, nil, newJSONLEvents},
	Commit:   {"commit", nil, writeCommitComparison, nil},
}

var formatNames = enum.New[Format]("format", namesWhere(func(Format) bool { return true })...)

func namesWhere(keep func(Format) bool) []string {
	var names []string
	for i, format := range formats {
		if keep(Format(i)) {
			names = append(names, format.name)
		}
	}
	return names
}

func (f Format) String() string { return formatNames.Name(f) }

// MarshalText returns the name.
func (f Format) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (f *Format) UnmarshalText(name []byte) error { return formatNames.Parse(name, f) }

// NeedsEvents reports whether f is written by an [EventWriter] while the
// events pass, and not by [WriteReport] afterwards.
func (f Format) NeedsEvents() bool { return !f.reports() && f.streams() }

// Compares reports whether [WriteComparison] can write f.
func (f Format) Compares() bool { return int(f) < len(formats) && formats[f].comparison != nil }

func (f Format) reports() bool { return int(f) < len(formats) && formats[f].report != nil }
func (f Format) streams() bool { return int(f) < len(formats) && formats[f].events != nil }

func (f Format) cannotShow(what string, able func(Format) bool) error {
	return fmt.Errorf("format %s cannot show %s; use one of %s", f, what, strings.Join(namesWhere(able), ", "))
}

// WriteReport writes a report in any format but those that need events.
func WriteReport(w io.Writer, format Format, r *report.Report, options Options) error {
	if !format.reports() {
		return format.cannotShow("a report", Format.reports)
	}
	return formats[format].report(w, r, options)
}

// WriteComparison writes a comparison as Text, JSON, Markdown, HTML or Commit.
func WriteComparison(w io.Writer, format Format, comparison *report.Comparison, options Options) error {
	if !format.Compares() {
		return format.cannotShow("a comparison", Format.Compares)
	}
	return formats[format].comparison(w, comparison, options)
}
