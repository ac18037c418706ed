package harness

import (
	"slices"
	"strings"
)

// The kernel's limits on function hooks, which docs/production.md describes. A kretprobe follows ten
// threads at once, and a hook is skipped if threads on that CPU are preempted inside all of its copies.
const (
	KretprobeLimit = "a kprobe missed the entry or the return"
	FentryLimit    = "skipped a hook that was busy"
)

// MissedCalls says which memory calls a trace may miss.
type MissedCalls struct {
	Reasons []string // none if it must miss no call
	Most    int      // the limit on what the report counts as lost
	Marked  int      // the MADV_RANDOM calls that the workload made during the trace
}

// AllowMissedCalls requires a report to be complete but for the allowed calls, and to count as lost
// each marked call that it lacks. It then marks the report complete, and returns whether any was lost.
func (r *Report) AllowMissedCalls(allowed MissedCalls) bool {
	r.T.Helper()
	otherReason := slices.ContainsFunc(r.Incomplete, func(given string) bool {
		return !slices.ContainsFunc(allowed.Reasons, func(reason string) bool { return strings.Contains(given, reason) })
	})
	if otherReason || r.LostFaults > 0 || r.Lost > allowed.Most || r.Complete != (r.Lost == 0) {
		r.T.Fatalf("%d events are lost, %d of them faults, for %q; want at most %d calls, for %q", r.Lost, r.LostFaults, r.Incomplete, allowed.Most, allowed.Reasons)
	}
	missing := allowed.Marked
	for _, m := range r.Madvise {
		if m.Advice == "RANDOM" {
			missing -= m.Calls
		}
	}
	if missing < 0 || missing > r.Lost {
		r.T.Errorf("%d of the workload's %d marked calls are missing, and the report counts %d as lost", missing, allowed.Marked, r.Lost)
	}
	if r.Lost > 0 {
		r.T.Logf("%d calls were missed, of at most %d; %d of them were marked", r.Lost, allowed.Most, missing)
	}
	r.Complete = true
	return r.Lost > 0
}
