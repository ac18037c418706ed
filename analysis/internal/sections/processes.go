package sections

import (
	"math"

	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

func newProcesses(l *ledger.Ledger) section {
	return section{fill: func(r *report.Report) {
		processes := l.Processes()
		r.Processes = make([]report.Process, 0, len(processes))
		for _, p := range processes {
			r.Processes = append(r.Processes, describeProcess(p, &l.Session.Start))
			r.Stall += p.Stall
		}
	}}
}

func describeProcess(p *ledger.Process, start *trace.Start) report.Process {
	described := report.Process{
		PID: p.PID, Comm: p.Comm, Faults: p.Faults, Parent: p.Parent, Cgroup: p.Cgroup,
		Host: start.Host.Name, Rank: start.Rank, Live: p.Live(), Stall: p.Stall,
		MapCount: p.MapCount, PinnedBytes: p.PinnedBytes, MemlockLimit: -1, DontForkBytes: p.DontForkBytes(),
		Folded: p.Folded,
	}
	described.OtherPopulate, described.OtherPin = p.OtherKernelFaults()
	if p.MemlockLimit < math.MaxInt64 {
		described.MemlockLimit = int64(p.MemlockLimit)
	}
	return described
}
