package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

const forkStallBytes = 16 << 20

func init() { register(report.RuleForkStall, newForkStall) }

func newForkStall(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Forked: func(f *ledger.Fork) {
		if l.Session.Start.Host.CopyOnFork == trace.No || f.Bytes < forkStallBytes {
			return
		}
		p, e := f.Parent, f.Event
		out.Fire(findings.Firing{
			Process: p, Head: e.Header, Buffer: f.Largest, Stack: e.Stack, Remedy: fixForFork(l, f), Weight: f.Bytes,
			Message: func() string {
				text := fmt.Sprintf("a fork%s copied %s of pinned pages, most in %s", where(p, e.Stack, e.TID), layout.Bytes(f.Bytes), introduce(f.Largest))
				if e.Duration > 0 {
					text += ", and took " + layout.Duration(e.Duration)
				}
				return text
			},
		})
	}}}
}
