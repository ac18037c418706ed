package onhost

import (
	"fmt"
	"testing"

	"qtrace/test/harness"
)

func TestStacksReachTheEntry(t *testing.T) {
	m := harness.Host(t)
	const faults = 300
	m.Run(fmt.Sprintf("%s%s--record run.qt -- %s %d", harness.RunToReport, harness.LargeRing, harness.Workload(t, "deep"), faults))
	m.Report(harness.ReportFile).RequireExact(5*faults, "sq")
	harness.CheckDeepStacks(t, m.Dir+"/run.qt", faults)
}
