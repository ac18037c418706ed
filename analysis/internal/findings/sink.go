package findings

import (
	"cmp"
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// A Firing is one occasion on which a rule fires.
type Firing struct {
	Severity report.Severity // if not the rule's usual one
	Process  *ledger.Process
	Head     trace.Header
	Buffer   *ledger.Buffer // may be nil
	Stack    *trace.Stack   // gives the call site; may be nil
	Remedy   Remedy
	Lost     time.Duration // the time that it cost, which orders findings of equal severity
	// The repeat with the highest Weight gives the finding its message; of equals, the first.
	Weight  uint64
	Message func() string
	// Repeats words a count above 1, if "N times" does not fit.
	Repeats func(count uint64) string
}

// A Sink takes the firings of one rule.
type Sink struct {
	table    *Table
	rule     string
	severity report.Severity
}

// Sink returns the Sink of a rule.
func (t *Table) Sink(rule report.Rule) Sink { return Sink{t, rule.Name, rule.Severity} }

// Fire is Record and then Notify.
func (s Sink) Fire(f Firing) *Entry {
	entry := s.Record(f)
	if entry != nil {
		s.Notify(entry.Severity)
	}
	return entry
}

// Record counts f and returns its finding, or nil if the scope leaves it out.
// It does not call OnFinding, so the rule can still take it back.
func (s Sink) Record(f Firing) *Entry {
	l, p := s.table.ledger, f.Process
	if !l.Counts(p, f.Head.Time) || f.Buffer != nil && !l.Scope.HasBuffer(f.Buffer) {
		return nil
	}
	k := key{rule: s.rule, severity: cmp.Or(f.Severity, s.severity), fix: f.Remedy.text, site: f.Stack.CallSite(), comm: p.Comm, kind: f.Buffer.Kind()}
	if l.ForgetEnded {
		k.process = p
	}
	entry := s.table.entry(k)
	entry.Lost += max(0, f.Lost)
	if at := l.Session.Start.Wall.Add(f.Head.Time); entry.Count == 0 {
		entry.First, entry.Last = at, at
	} else if at.After(entry.Last) {
		entry.Last = at
	}
	if entry.Count++; entry.Count > 1 && f.Weight <= entry.weight {
		return entry
	}
	if f.Buffer != nil && !s.table.draft {
		f.Buffer.InFinding = true
	}
	entry.weight, entry.repeats = f.Weight, f.Repeats
	if f.Repeats == nil {
		entry.repeats = func(count uint64) string { return layout.Count(count) + " times" }
	}
	entry.Finding = report.Finding{
		Rule: s.rule, Severity: k.severity, Message: f.Message(), Fix: f.Remedy.text, Remedy: f.Remedy.id, Count: entry.Count,
		PID: p.PID, TID: f.Head.TID, Buffer: f.Buffer.Name(), CallSite: k.site, CallSiteLine: f.Stack.CallSiteLine(), Kind: k.kind,
		Lost: entry.Lost, First: entry.First, Last: entry.Last,
	}
	return entry
}

// Notify passes one firing to OnFinding. A severity of 0 is the rule's usual one.
func (s Sink) Notify(severity report.Severity) {
	if s.Notifies() {
		s.table.onFinding(s.rule, cmp.Or(severity, s.severity), 1)
	}
}

// Notifies reports whether there is an OnFinding.
func (s Sink) Notifies() bool { return s.table.onFinding != nil }

// Write adds to a draft a finding whose repeats are folded already. serial is
// that of its first event.
func (s Sink) Write(f report.Finding, remedy Remedy, serial uint64) {
	f.Fix, f.Remedy = remedy.text, remedy.id
	f.Rule, f.Severity = s.rule, cmp.Or(f.Severity, s.severity)
	s.table.written = append(s.table.written, &Entry{Finding: f, serial: serial})
}
