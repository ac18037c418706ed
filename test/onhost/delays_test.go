package onhost

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"qtrace/test/harness"
)

// The scenarios that need a cgroup or a host short of memory run in a guest.
func TestEachDelayGetsItsReason(t *testing.T) {
	m := harness.Host(t)
	const scenarios = "fork mprotect spin userfault huge io preempted work alone"
	output := m.Run(harness.RunToReport + "--record run.qt -- " + harness.Workload(t, "delays") + " " + scenarios)
	m.Report(harness.ReportFile).RequireComplete(t)
	harness.CheckDelays(t, m.Dir+"/run.qt", output, strings.Fields(scenarios)...)
}

// A signal makes a fault start again, and the end of the process cuts it short. Neither changes what it waited for.
func TestAnInterruptedFaultKeepsItsReason(t *testing.T) {
	for _, variant := range []string{"exit", "syscall", "late-tick"} {
		t.Run(variant, func(t *testing.T) {
			t.Parallel()
			m := harness.Host(t)
			m.Run(harness.RunToReport + "--record run.qt -- " + harness.Workload(t, "stuck") + " " + variant)
			longest := slices.MaxFunc(harness.TimedEvents(t, m.Dir+"/run.qt"), func(a, b harness.TimedEvent) int {
				return cmp.Compare(a.Duration, b.Duration)
			})
			// On a busy machine, the longest of many short attempts may be one that waited for a CPU.
			if longest.Reason != "userfault" && (variant != "late-tick" || longest.Reason != "preempted") {
				t.Errorf("the longest is %+v", longest)
			}
		})
	}
}
