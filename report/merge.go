package report

import (
	"reflect"
	"slices"
	"strconv"

	"qtrace/internal/layout"
	"qtrace/internal/limits"
)

// Merger merges reports, one at a time. The zero value is ready for use.
type Merger struct {
	first    *Report
	traces   int
	sections []sectionMerger
}

// Merge returns one report for all of these, as a [Merger] does.
func Merge(reports ...*Report) *Report {
	var m Merger
	for _, r := range reports {
		m.Add(r)
	}
	return m.Report()
}

// Add merges in a report, which must not change afterwards.
func (m *Merger) Add(r *Report) {
	if m.traces++; m.traces == 1 {
		m.first = r
		warnings := new(sharedRemarks)
		for _, s := range sections {
			m.sections = append(m.sections, s.merge(warnings))
		}
	}
	for _, s := range m.sections {
		s.add(r)
	}
}

// Report returns the merged report; that of a single report is that report.
func (m *Merger) Report() *Report {
	switch m.traces {
	case 0:
		empty := &Report{Schema: Schema, Complete: true, CommandStatus: -1, Rank: -1}
		mergeTimeline(nil).fill(empty)
		replaceNils(reflect.ValueOf(empty))
		return empty
	case 1:
		return m.first
	}
	merged := new(Report)
	for _, s := range m.sections {
		s.fill(merged)
	}
	return merged
}

// traceName is "" for a report that is merged already, whose texts name their traces.
func traceName(r *Report) string {
	switch {
	case len(r.Ranks) > 0:
		return ""
	case r.Rank >= 0:
		return "rank " + strconv.Itoa(r.Rank)
	}
	return r.Host.Name
}

func prefixed(name, text string) string {
	if name == "" {
		return text
	}
	return name + ": " + text
}

// sharedRemarks lists each text once, with the traces that gave it.
type sharedRemarks []sharedRemark

type sharedRemark struct {
	text, trace string
	others      int
}

func (s *sharedRemarks) add(name string, texts ...string) {
	for _, text := range texts {
		known := func(remark sharedRemark) bool { return remark.text == text }
		if len(*s) >= limits.List && !slices.ContainsFunc(*s, known) {
			text = limits.ListWarning
		}
		if at := slices.IndexFunc(*s, known); at >= 0 {
			(*s)[at].others++
		} else {
			*s = append(*s, sharedRemark{text: text, trace: name})
		}
	}
}

func (s sharedRemarks) describe() []string {
	texts := make([]string, len(s))
	for i, remark := range s {
		if remark.others > 0 && remark.trace != "" {
			remark.trace += " and " + layout.Count(remark.others) + " more"
		}
		texts[i] = prefixed(remark.trace, remark.text)
	}
	return texts
}
