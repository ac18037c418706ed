package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
)

const forkStallBytes = 16 << 20

func init() { register(report.RuleForkStall, newForkStall) }

func newForkStall(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Forked: func(f *ledger.Fork) {
		if f.Copied.Bytes < forkStallBytes {
			return
		}
		p, e := f.Parent, f.Event
		out.Fire(findings.Firing{
			Process: p, Head: e.Header, Buffer: f.Copied.Largest, Stack: e.Stack, Remedy: fixForFork(l, f.Copied.Largest), Weight: f.Copied.Bytes,
			Lost: e.Duration,
			Message: func() string {
				text := fmt.Sprintf("a fork%s copied %s of pinned pages, most in %s", where(p, e.Stack, e.TID), layout.Bytes(f.Copied.Bytes), introduce(f.Copied.Largest))
				if e.Duration > 0 {
					text += ", and took " + layout.Duration(e.Duration)
				}
				return text
			},
		})
	}}}
}
