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
			switch e := event.(type) {
			case *trace.Advise:
				if l.Counts(l.Process(e.PID), e.Time) {
					totals = report.AddMadvise(totals, ledger.MadviseOf(e))
				}
			case *trace.AdviceTally:
				if l.Counts(l.Process(e.PID), e.Time) {
					totals = report.AddMadvise(totals, report.Madvise{Advice: e.Advice, Calls: e.Calls, Bytes: e.Bytes, Time: e.Duration})
				}
			}
		}},
		fill: func(r *report.Report) { r.Madvise = listOf(totals) },
	}
}
