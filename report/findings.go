package report

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/layout"
	"qtrace/internal/limits"
	"qtrace/trace"
)

// Finding is what a rule found. Repeats are folded into one, whose other fields
// describe the worst or the first of them.
type Finding struct {
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"` // names the buffer, the thread and the call site
	Fix      string   `json:"fix"`
	Remedy   Remedy   `json:"remedy"` // "" in a report that qtrace saved before it had them
	Count    uint64   `json:"count"`  // faults for datapath-fault, buffers for cold-buffer, else occurrences
	Host     string   `json:"host"`
	Rank     int      `json:"rank"`
	PID      int      `json:"pid"`
	TID      int      `json:"tid"`
	Buffer   string   `json:"buffer"` // as [Identity.String] gives it, or ""
	CallSite string   `json:"call_site"`
	// CallSiteLine is as [trace.Stack.CallSiteLine] gives it.
	CallSiteLine string `json:"call_site_line"`

	Kind trace.Kind `json:"kind"` // of Buffer
	Verb trace.Verb `json:"verb"` // of a datapath-fault

	Reason Refusal `json:"reason,omitempty"` // of a create-failed

	// Lost is the time that all its repeats cost, or 0 if the harm is of another kind.
	Lost time.Duration `json:"lost_ns"`
	// First and Last are when its repeats happened. They are zero where the rule judges a state.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

// Remedy is the id of a fix, such as "populate-ring". The words of a fix change
// with the provider and between releases; its id does not. docs/findings.md lists them.
type Remedy string

// Compare orders findings as a report does: the more severe first, then the one that
// lost more time, then in the order of [Rules], then the higher count first.
func (f Finding) Compare(other Finding) int {
	return cmp.Or(cmp.Compare(other.Severity, f.Severity), cmp.Compare(other.Lost, f.Lost),
		cmp.Compare(ruleIndex(f.Rule), ruleIndex(other.Rule)), cmp.Compare(other.Count, f.Count))
}

// findingKey says which findings of different traces are the same.
type findingKey struct {
	rule     string
	severity Severity
	fix      string
	site     string
	kind     trace.Kind
	verb     trace.Verb
}

type mergedFinding struct {
	Finding // of the trace that had most
	trace   string
	total   uint64
	traces  int

	lost        time.Duration
	first, last time.Time
}

type findingsMerger struct {
	findings map[findingKey]*mergedFinding
	warnings *sharedRemarks
}

func mergeFindings(warnings *sharedRemarks) sectionMerger {
	m := findingsMerger{map[findingKey]*mergedFinding{}, warnings}
	return sectionMerger{m.add, m.fill}
}

func (m findingsMerger) add(r *Report) {
	name := traceName(r)
	seen := map[*mergedFinding]bool{}
	for _, f := range r.Findings {
		key := findingKey{rule: f.Rule, severity: f.Severity, fix: lastingFix(f.Fix), site: f.CallSite, kind: f.Kind, verb: f.Verb}
		if m.findings[key] == nil && len(m.findings) >= limits.Findings {
			key.site = ""
			m.warnings.add("", limits.FindingsWarning)
		}
		merged := m.findings[key]
		if merged == nil {
			merged = &mergedFinding{Finding: f, trace: name}
			m.findings[key] = merged
		} else if f.Count > merged.Count {
			merged.Finding, merged.trace = f, name
		}
		merged.total += f.Count
		merged.lost += f.Lost
		if !f.First.IsZero() && (merged.first.IsZero() || f.First.Before(merged.first)) {
			merged.first = f.First
		}
		if f.Last.After(merged.last) {
			merged.last = f.Last
		}
		if !seen[merged] {
			seen[merged] = true
			merged.traces++
		}
	}
}

func (m findingsMerger) fill(r *Report) {
	described := make([]Finding, 0, len(m.findings))
	for _, merged := range m.findings {
		f := merged.Finding
		f.Count, f.Message = merged.total, prefixed(merged.trace, f.Message)
		f.Lost, f.First, f.Last = merged.lost, merged.first, merged.last
		if merged.traces > 1 {
			f.Message += "; also in " + layout.Plural(merged.traces-1, "more trace") + ", " + layout.Count(merged.total) + " in all"
		}
		described = append(described, f)
	}
	slices.SortFunc(described, func(x, y Finding) int {
		return cmp.Or(x.Compare(y), cmp.Compare(x.Message, y.Message), cmp.Compare(x.Fix, y.Fix))
	})
	r.Findings, r.FindingCount = described, uint64(len(described))
}

// narrowFindings keeps those on no buffer, except for faults on unnamed memory.
func narrowFindings(narrowed, whole *Report, kinds []trace.Kind) {
	narrowed.Findings = slices.DeleteFunc(listOf(whole.Findings), func(f Finding) bool {
		return !slices.Contains(kinds, f.Kind) && (f.Kind != trace.KindNone || f.Rule == RuleDatapathFault)
	})
	narrowed.FindingCount = uint64(len(narrowed.Findings))
}
