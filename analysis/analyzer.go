package analysis

import (
	"slices"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/analysis/internal/rules"
	"qtrace/analysis/internal/sections"
	"qtrace/trace"
)

// Analyzer takes the events of one stream. Its memory follows the number of
// buffers, mappings and processes that are alive at once, never the number of
// events. It is not safe for concurrent use.
type Analyzer struct {
	ledger       *ledger.Ledger
	observer     func(trace.Event, Attribution)
	fillFindings func(*Report)
	fillSections func(*Report)
}

// New returns an Analyzer that has seen no event.
func New(options Options) *Analyzer {
	l := ledger.New(Scope{
		Kinds: slices.Clone(options.Kinds), Verbs: slices.Clone(options.Verbs), PIDs: slices.Clone(options.PIDs),
		From: options.From, To: options.To, Devices: slices.Clone(options.Devices), Pods: slices.Clone(options.Pods), Jobs: slices.Clone(options.Jobs),
	}, options.ForgetEnded)
	a := &Analyzer{ledger: l, observer: options.Observer}
	// Rules listen first, so that a section sees what they have explained.
	a.fillFindings = rules.Start(l, findings.New(l, options.OnFinding))
	a.fillSections = sections.Start(l)
	return a
}

// Add takes the next event.
func (a *Analyzer) Add(event trace.Event) {
	known := a.ledger.Add(event)
	if a.observer != nil {
		a.observe(event, known)
	}
}

func (a *Analyzer) observe(event trace.Event, known ledger.Attribution) {
	about := Attribution{Phase: known.Phase, Omitted: known.Omitted || a.ledger.OmitsObject(event)}
	if known.Buffer != nil {
		about.Buffer = known.Buffer.ID
	}
	head, scope := event.Head(), &a.ledger.Scope
	if p := a.ledger.Process(head.PID); p != nil {
		about.Comm = p.Comm
	}
	if head.PID != 0 && (!a.ledger.KeepsPID(head.PID) || !scope.HasTime(head.Time)) {
		about.Omitted = true
	}
	a.observer(event, about)
}

// Report returns the report on the events so far. It may be called at any
// time, changes nothing, and shares nothing with the Analyzer that later events
// would change.
func (a *Analyzer) Report() *Report {
	r := new(Report)
	a.fillFindings(r)
	a.fillSections(r)
	return r
}

// Explain returns, as Markdown, the mechanism behind a rule, when it fires and
// how to fix what it finds. Its error lists the rules.
func Explain(rule string) (string, error) { return rules.Explain(rule) }
