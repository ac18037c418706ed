package sections

import (
	"slices"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// newEvidence lists the evidence that a trace lacks, where nothing else in its report would show that.
func newEvidence(l *ledger.Ledger) section {
	var onDEVX uint64
	s := section{fill: func(r *report.Report) {
		r.Lacks = []report.Lack{}
		start := &l.Session.Start
		if start.PageTables == trace.No {
			r.Lacks = append(r.Lacks, report.Lack{Evidence: report.EvidencePageTables, Reason: "could not read the page tables"})
		}
		if !start.StuckFaults {
			r.Lacks = append(r.Lacks, report.Lack{Evidence: report.EvidenceDurations, Reason: "did not watch for faults that never end"})
		}
		if !start.ControlCalls {
			r.Lacks = append(r.Lacks, report.Lack{Evidence: report.EvidenceControlCalls, Reason: "did not watch the calls that create and destroy objects"})
		}
		if onDEVX > 0 {
			r.Lacks = append(r.Lacks, report.Lack{
				Evidence: report.EvidenceKnownRoles, Reason: "has " + layout.Plural(onDEVX, "fault") + " on devx memory, which may hold queues",
			})
		}
	}}
	// --kind leaves DEVX memory out of the report, though the queues that it asks for may lie there.
	if scope := &l.Scope; !scope.HasKind(trace.KindDEVX) && slices.ContainsFunc(scope.Kinds, trace.Kind.IsQueue) && len(scope.Verbs) == 0 {
		s.on.Fault = func(_ *ledger.Process, e *trace.Fault, b *ledger.Buffer) {
			if b.Kind() == trace.KindDEVX && scope.HasDevice(b.ID.Device) && e.Verb == trace.VerbNone && !e.Control {
				onDEVX++
			}
		}
	}
	return s
}
