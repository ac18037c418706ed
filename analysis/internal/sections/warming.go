package sections

import (
	"maps"

	"qtrace/analysis/internal/ledger"
	"qtrace/report"
)

func newWarming(l *ledger.Ledger) section {
	return section{fill: func(r *report.Report) {
		if w := l.Session.Warming; w != nil {
			r.Warming = new(*w)
			r.Warming.Left = maps.Clone(w.Left)
		}
	}}
}
