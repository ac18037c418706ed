package sections

import (
	"cmp"
	"slices"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

type crash struct {
	report.Crash
	process *ledger.Process
}

func newCrashes(l *ledger.Ledger) section {
	var crashes []crash
	var unlisted uint64
	s := section{fill: func(r *report.Report) {
		r.CrashCount = uint64(len(crashes)) + unlisted
		r.Crashes = make([]report.Crash, 0, len(crashes))
		for _, c := range crashes {
			r.Crashes = append(r.Crashes, c.Crash)
		}
	}}
	s.on.Crashed = func(c *ledger.Crash) {
		switch {
		case !l.Counts(c.Process, c.Signal.Time):
		case len(crashes) >= limits.Crashes:
			l.Warn(limits.CrashesWarning)
			if !l.ForgetEnded { // or it would outlast its process
				unlisted++
			}
		default:
			crashes = append(crashes, crash{describeCrash(c, &l.Session.Start), c.Process})
		}
	}
	if l.ForgetEnded {
		s.on.ProcessEnded = func(p *ledger.Process) {
			crashes = slices.DeleteFunc(crashes, func(c crash) bool { return c.process == p })
		}
	}
	return s
}

func describeCrash(c *ledger.Crash, start *trace.Start) report.Crash {
	p, e := c.Process, c.Signal
	return report.Crash{
		Time: start.Wall.Add(e.Time), Host: start.Host.Name, PID: p.PID, Comm: p.Comm, Parent: p.Parent,
		Signal: ledger.SignalName(e.Signal), Address: report.Address(e.Address), Handled: e.Handled, CallSite: e.Stack.CallSite(),
		RDMA: c.Withheld != nil, Range: cmp.Or(c.Memory, "not an RDMA range"),
	}
}
