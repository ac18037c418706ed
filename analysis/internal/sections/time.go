package sections

import (
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/report"
)

func newTime(*ledger.Ledger) section {
	return section{fill: func(r *report.Report) { r.Time = report.NewTimeAccount(time.Millisecond, nil) }}
}
