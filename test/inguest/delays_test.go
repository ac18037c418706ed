package inguest

import (
	"strings"
	"testing"

	"qtrace/test/harness"
)

const (
	calmScenarios = "fork mprotect spin userfault huge huge-fault io preempted work alone"

	// Huge pages that are reserved take memory away at little cost. A RAM disk that was never written
	// reads as zeros, and takes none but its page cache. kswapd would do the reclaim itself, if it had a CPU.
	delayScript = `set -e
		leave() {
			echo 0 >/proc/sys/vm/nr_hugepages
			while read -r name kib _; do
				[[ $name != MemAvailable: ]] || echo $(((kib / 1024 - $1) / 2)) >/proc/sys/vm/nr_hugepages
			done </proc/meminfo
		}
		export EMULATED=1 CACHE=/dev/ram0 EVENTS=/sys/fs/cgroup/short/memory.events
		delays ` + calmScenarios + `
		deep 3
		(echo $BASHPID >/sys/fs/cgroup/short/cgroup.procs && exec delays cgroup)
		leave 104
		delays compaction
		leave 48
		taskset 1 chrt -f 1 delays reclaim`
)

// The guest is this test's alone, since it runs out of memory.
func TestEachDelayGetsItsReason(t *testing.T) {
	config := harness.AnyKernel
	config.MemoryMiB = 448
	g := harness.NewGuest(t, config)
	g.Workloads("delays", "deep")
	g.Set("/sys/kernel/mm/transparent_hugepage/enabled", "madvise")
	g.Set("/sys/kernel/mm/transparent_hugepage/defrag", "madvise")
	g.Set("/proc/sys/vm/compaction_proactiveness", "0")
	g.Set("/proc/sys/kernel/task_delayacct", "1")
	g.Run(`modprobe brd rd_nr=1 rd_size=1048576 && cd /sys/fs/cgroup &&
		echo +memory >cgroup.subtree_control && mkdir short && echo 6M >short/memory.max && taskset -p 1 $(pgrep kswapd0)`)
	g.Run("cat >script <<'END'\n" + delayScript + "\nEND")
	r, result := g.Trace("", "bash script")
	if result.Status != 0 {
		t.Fatal(result)
	}
	r.RequireComplete(t)
	recording := g.Dir + "/" + harness.RecordingFile
	harness.CheckDelays(t, recording, result.Stdout, strings.Fields(calmScenarios+" cgroup compaction reclaim")...)
	harness.CheckDeepStacks(t, recording, 3)
}
