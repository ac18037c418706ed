package ledger

import (
	"qtrace/internal/workloads"
	"qtrace/trace"
)

func (s *Scope) hasProcess(pid int, w trace.Workload) bool {
	return s.HasPID(pid) && workloads.Choice{Pods: s.Pods, Jobs: s.Jobs}.Keeps(w)
}

// KeepsPID reports whether the scope keeps the process that has this pid now, even if it has just ended.
func (l *Ledger) KeepsPID(pid int) bool {
	if p := l.Process(pid); p != nil && len(l.Scope.Pods)+len(l.Scope.Jobs) > 0 {
		return l.Scope.hasProcess(pid, p.Workload)
	}
	return l.Scope.hasProcess(pid, trace.Workload{})
}

// place takes the workload of a new process or program. One that leaves the chosen pods and jobs
// stays in the report, and under the name by which it was chosen, since what it did there is counted.
func (l *Ledger) place(p *Process, w trace.Workload) {
	if chosen := l.Scope.hasProcess(p.PID, w); !w.IsZero() && !p.ended && (chosen || !p.Shown) {
		p.Workload, p.Shown = w, chosen
	}
}
