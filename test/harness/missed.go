package harness

import (
	"slices"
	"strings"
)

// The kernel's limits on function hooks, which docs/production.md describes. A kretprobe follows ten
// threads at once, and fentry does not enter a hook in which another thread on that CPU was preempted.
const (
	KretprobeLimit = "a kprobe missed the entry or the return"
	FentryLimit    = "skipped a hook that was busy"
)

// Excuse makes a report complete if all that it lacks is calls, for these reasons. It reports whether it did.
func (r *Report) Excuse(reasons ...string) bool {
	excused := !r.Complete && r.LostFaults == 0 && !slices.ContainsFunc(r.Incomplete, func(given string) bool {
		return !slices.ContainsFunc(reasons, func(reason string) bool { return strings.Contains(given, reason) })
	})
	r.Complete = r.Complete || excused
	return excused
}
