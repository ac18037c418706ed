package onhost

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

// The scenarios that need a host short of memory run in a guest.
func TestEachDelayGetsItsReason(t *testing.T) {
	m := harness.Host(t)
	const scenarios = "fork mprotect spin userfault huge io preempted work alone"
	output := m.Run(harness.RunToReport + "--record run.qt -- " + harness.Workload(t, "delays") + " " + scenarios)
	m.Report(harness.ReportFile).RequireComplete(t)
	harness.CheckDelays(t, m.Dir+"/run.qt", output, strings.Fields(scenarios)...)
}

// limitedCgroup makes a memory cgroup until the test ends, and returns its folder and the file that counts
// how often it has met its limit. Version 2 gives no controller to the children of a group that has processes.
func limitedCgroup(t *testing.T, bytes int) (folder, events string) {
	t.Helper()
	own, err := os.ReadFile("/proc/self/cgroup")
	harness.Must(t, err)
	parent, limit, events := "/sys/fs/cgroup", "memory.max", "memory.events"
	if version1 := regexp.MustCompile(`(?m)^\d+:memory:(.*)$`).FindSubmatch(own); version1 != nil {
		parent, limit, events = "/sys/fs/cgroup/memory"+string(version1[1]), "memory.limit_in_bytes", "memory.failcnt"
	}
	if folder, err = os.MkdirTemp(parent, "qtrace-test-"); err == nil { //nolint:usetesting // it is no temporary folder
		t.Cleanup(func() { harness.Eventually(t, func() error { return os.Remove(folder) }) })
		err = os.WriteFile(filepath.Join(folder, limit), fmt.Append(nil, bytes), 0o600)
	}
	if err != nil {
		need.Skip(t, "needs a memory cgroup of its own: "+err.Error())
	}
	return folder, filepath.Join(folder, events)
}

func TestReclaimInACgroupIsAReason(t *testing.T) {
	m := harness.Host(t)
	group, events := limitedCgroup(t, 7<<20)
	output := m.Run(fmt.Sprintf("truncate -s 8M cache; export CACHE=cache EVENTS=%s; %s--record run.qt -- sh -c 'echo $$ >%s/cgroup.procs && exec %s cgroup'",
		events, harness.RunToReport, group, harness.Workload(t, "delays")))
	m.Report(harness.ReportFile).RequireComplete(t)
	harness.CheckDelays(t, m.Dir+"/run.qt", output, "cgroup")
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
			var account struct {
				Time struct{ Longest []struct{ Reason string } }
			}
			m.Report(harness.ReportFile).Decode(&account)
			harness.Equal(t, "its reason in the report", longest.Reason, account.Time.Longest[0].Reason)
		})
	}
}
