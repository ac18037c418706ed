package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
)

func init() { register(report.RuleForkUnprotected, newForkUnprotected) }

func newForkUnprotected(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Forked: func(f *ledger.Fork) {
		if f.Shared.Bytes == 0 {
			return
		}
		p, e := f.Parent, f.Event
		out.Fire(findings.Firing{
			Process: p, Head: e.Header, Buffer: f.Shared.Largest, Stack: e.Stack, Remedy: fixForFork(l, f.Shared.Largest), Weight: f.Shared.Bytes,
			Message: func() string {
				return fmt.Sprintf("a fork%s shares %s of pinned pages with child %d, most in %s; "+
					"the parent's next write moves it to a copy that the device does not see",
					where(p, e.Stack, e.TID), layout.Bytes(f.Shared.Bytes), e.PID, introduce(f.Shared.Largest))
			},
		})
	}}}
}
