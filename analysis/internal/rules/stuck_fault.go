package rules

import (
	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
)

func init() { register(report.RuleStuckFault, newStuckFault) }

func newStuckFault(*ledger.Ledger, findings.Sink) hooks { return hooks{} }
