package sections

import (
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
)

func newOwners(*ledger.Ledger) section {
	return section{fill: func(r *report.Report) {
		r.Owners, r.OwnerSamples, r.Pinned.Bytes = []report.Owner{}, []report.OwnerSample{}, []uint64{}
	}}
}
