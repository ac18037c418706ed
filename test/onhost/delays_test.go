package onhost

import (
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
