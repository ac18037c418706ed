package sections

import (
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

func newMadvise(l *ledger.Ledger) section {
	var totals []report.Madvise
	return section{
		on: ledger.Hooks{Event: func(event trace.Event, _ *ledger.Buffer) {
			if e, ok := event.(*trace.Advise); ok && l.Counts(l.Process(e.PID), e.Time) {
				totals = report.AddMadvise(totals, ledger.MadviseOf(e))
			}
		}},
		fill: func(r *report.Report) { r.Madvise = listOf(totals) },
	}
}
