package sections

import (
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/report"
)

func newSamples(l *ledger.Ledger) section {
	return section{fill: func(r *report.Report) {
		var full bool
		if r.Samples, full = l.Samples(); full {
			r.Warnings = append(r.Warnings, limits.SamplesWarning)
		}
	}}
}
