package sections

import (
	"math"

	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

// peakMemory is kept with the address space, as an exec starts it anew.
type peakMemory struct{ bytes uint64 }

func newProcesses(l *ledger.Ledger) section {
	on := ledger.Hooks{Event: func(event trace.Event, _ *ledger.Buffer) {
		var bytes uint64
		switch e := event.(type) {
		case *trace.Usage:
			bytes = e.PeakBytes
		case *trace.Exit:
			bytes = e.PeakBytes
		}
		if p := l.Process(event.Head().PID); bytes > 0 && p != nil {
			ledger.Ensure[peakMemory](&p.State).bytes = bytes
		}
	}}
	return section{on: on, fill: func(r *report.Report) {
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
		Folded: p.Folded, Workload: p.Workload,
	}
	if peak := ledger.Find[peakMemory](&p.State); peak != nil {
		described.PeakBytes = peak.bytes
	}
	described.OtherPopulate, described.OtherPin = p.OtherKernelFaults()
	if p.MemlockLimit < math.MaxInt64 {
		described.MemlockLimit = int64(p.MemlockLimit)
	}
	return described
}
