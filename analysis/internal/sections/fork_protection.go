package sections

import (
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

func newForkProtection(l *ledger.Ledger) section {
	var protection report.ForkProtection
	return section{
		on: ledger.Hooks{
			DontFork: func(b *ledger.Buffer) {
				if b.IsOwnMemory() && b.Process.Shown {
					protection.InForce = true
				}
			},
			Event: func(event trace.Event, _ *ledger.Buffer) {
				if e, ok := event.(*trace.Usage); ok && e.ForkSafe && l.Process(e.PID).Shown {
					protection.Requested = true
				}
			},
			Forked: func(f *ledger.Fork) {
				if f.Pinned && l.Counts(f.Parent, f.Event.Time) {
					protection.Forks++
				}
			},
		},
		fill: func(r *report.Report) {
			r.ForkProtection = protection
			switch l.Session.Start.Host.CopyOnFork {
			case trace.Yes:
				r.ForkProtection.Needed = trace.No
			case trace.No:
				r.ForkProtection.Needed = trace.Yes
			}
		},
	}
}
