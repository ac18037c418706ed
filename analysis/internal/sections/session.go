package sections

import (
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

func newSession(l *ledger.Ledger) section {
	return section{fill: func(r *report.Report) {
		r.Schema, r.Ranks = report.Schema, []report.Rank{}
		r.Start, r.Duration = l.Session.Start.Wall.Add(l.Scope.From), max(0, l.Now-l.Scope.From)
		r.Scope = report.Scope(l.Scope)
		r.Scope.Kinds, r.Scope.Verbs, r.Scope.PIDs = listOf(r.Scope.Kinds), listOf(r.Scope.Verbs), listOf(r.Scope.PIDs)
		describeSession(&l.Session, r)
	}}
}

// describeSession fills in what the report says of the trace itself.
func describeSession(s *ledger.Session, r *report.Report) {
	host := s.Start.Host
	r.Host = report.Host{
		Name: host.Name, Kernel: host.Kernel, Arch: host.Arch,
		PageSize: host.PageSize, THP: host.THP, MaxMapCount: host.MaxMapCount,
	}
	r.Version, r.Mode, r.Hooks, r.Latency, r.Rank = s.Start.Version, s.Start.Mode, s.Start.Hooks, s.Start.Latency, s.Start.Rank
	r.CommandStatus = s.Status
	r.Devices, r.Libraries = listOf(s.Devices), listOf(s.Libraries)
	warnings := ledger.Remarks(listOf(s.Warnings))
	for _, text := range r.Warnings {
		warnings.Add(text)
	}
	r.Incomplete, r.Warnings = listOf(s.Incomplete), warnings
	for _, loss := range s.Losses {
		r.Lost += loss.Faults + loss.Others
		r.LostFaults += loss.Faults
		r.Incomplete = append(r.Incomplete, "lost "+lostWhat(loss)+": "+loss.Reason)
	}
	r.Complete = len(r.Incomplete) == 0
}

func lostWhat(loss trace.Loss) string {
	switch {
	case loss.Faults > 0 && loss.Others > 0:
		return layout.Plural(loss.Faults, "fault") + " and " + layout.Plural(loss.Others, "other event")
	case loss.Faults > 0:
		return layout.Plural(loss.Faults, "fault")
	case loss.Others > 0:
		return layout.Plural(loss.Others, "event")
	}
	return "some events"
}
