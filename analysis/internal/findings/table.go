// Package findings folds the firings of rules into findings, bounds their
// number, and passes them to OnFinding.
package findings

import (
	"cmp"
	"maps"
	"slices"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// Table holds the findings of one trace.
type Table struct {
	ledger    *ledger.Ledger
	entries   map[key]*Entry
	onFinding func(rule string, severity report.Severity, count uint64) // may be nil

	// A draft is the copy that one report is made from. It changes nothing outside itself.
	draft   bool
	full    bool     // the limit was reached in the draft
	written []*Entry // findings that their rule has folded itself
}

// key says which firings of a rule are repeats of one another.
type key struct {
	rule     string
	severity report.Severity
	fix      string
	site     string
	comm     string
	kind     trace.Kind
	process  *ledger.Process // only with ForgetEnded
}

// An Entry is one finding. Its rule may keep it, to correct the message or to take a firing back.
type Entry struct {
	report.Finding
	serial  uint64
	weight  uint64 // of the firing that it describes
	repeats func(count uint64) string
}

// New returns an empty Table. onFinding may be nil.
func New(l *ledger.Ledger, onFinding func(rule string, severity report.Severity, count uint64)) *Table {
	t := &Table{ledger: l, entries: map[key]*Entry{}, onFinding: onFinding}
	if l.ForgetEnded {
		l.Listen(ledger.Hooks{ProcessEnded: func(p *ledger.Process) {
			maps.DeleteFunc(t.entries, func(k key, _ *Entry) bool { return k.process == p })
		}})
	}
	return t
}

// entry returns the entry for k. Once the table is full, new entries are folded whatever their call site.
func (t *Table) entry(k key) *Entry {
	if t.entries[k] == nil && len(t.entries) >= limits.Findings {
		if t.draft {
			t.full = true
		} else {
			t.ledger.Warn(limits.FindingsWarning)
		}
		k.site, k.comm = "", ""
	}
	if t.entries[k] == nil {
		t.entries[k] = &Entry{serial: t.ledger.Serial}
	}
	return t.entries[k]
}

// Draft returns a copy of t for one report. What fires in it is not passed to OnFinding.
func (t *Table) Draft() *Table {
	draft := &Table{ledger: t.ledger, entries: map[key]*Entry{}, draft: true}
	for k, entry := range t.entries {
		if entry.Count > 0 {
			draft.entries[k] = new(*entry)
		}
	}
	return draft
}

// Fill puts the findings of a draft into r, the most severe first.
func (t *Table) Fill(r *report.Report) {
	all := slices.Clone(t.written)
	for _, entry := range t.entries {
		described := *entry
		if entry.Count > 1 {
			described.Message += " (" + entry.repeats(entry.Count) + ")"
		}
		all = append(all, &described)
	}
	slices.SortFunc(all, func(x, y *Entry) int {
		return cmp.Or(x.Compare(y.Finding), cmp.Compare(x.serial, y.serial),
			cmp.Compare(x.Message, y.Message), cmp.Compare(x.PID, y.PID), cmp.Compare(x.Fix, y.Fix))
	})
	start := &t.ledger.Session.Start
	r.Findings = make([]report.Finding, len(all))
	r.FindingCount = uint64(len(all))
	for i, entry := range all {
		r.Findings[i] = entry.Finding
		r.Findings[i].Host, r.Findings[i].Rank = start.Host.Name, start.Rank
	}
	if t.full {
		r.Warnings = append(r.Warnings, limits.FindingsWarning)
	}
}
