package inguest

import (
	"strings"
	"testing"

	"qtrace/test/harness"
)

// traceDelays runs a script that calls the scenarios of workloads/delays.c, and returns its recording.
func traceDelays(t *testing.T, g *harness.Guest, script, scenarios string) string {
	g.Workloads("delays", "deep")
	g.Set("/sys/kernel/mm/transparent_hugepage/enabled", "madvise")
	g.Run("cat >script <<'END'\n" + script + "\nEND")
	r, result := g.Trace("", "EMULATED=1 bash -e script")
	if result.Status != 0 {
		t.Fatal(result)
	}
	r.RequireComplete(t)
	recording := g.Dir + "/" + harness.RecordingFile
	harness.CheckDelays(t, recording, result.Stdout, strings.Fields(scenarios)...)
	return recording
}

// Linux 6.1 has no locks on single mappings, and this machine's kernel has.
func TestEachDelayGetsItsReason(t *testing.T) {
	const scenarios = "fork mprotect spin userfault huge huge-fault io preempted work alone"
	g := harness.NewGuest(t, harness.AnyKernel)
	harness.CheckDeepStacks(t, traceDelays(t, g, "delays "+scenarios+"\ndeep 3", scenarios), 3)
}

// Huge pages that are reserved take memory away at little cost. A RAM disk that was
// never written reads as zeros, and takes none but its page cache.
const pressureScript = `
	leave() {
		echo 0 >/proc/sys/vm/nr_hugepages
		while read -r name kib _; do
			[[ $name != MemAvailable: ]] || echo $(((kib / 1024 - $1) / 2)) >/proc/sys/vm/nr_hugepages
		done </proc/meminfo
	}
	export CACHE=/dev/ram0 EVENTS=/sys/fs/cgroup/short/memory.events
	(echo $BASHPID >/sys/fs/cgroup/short/cgroup.procs && exec delays cgroup)
	leave 104
	delays compaction
	leave 48
	taskset 1 delays reclaim`

// The guest is this test's alone, since it runs out of memory. Its clock counts instructions, or the
// workload would take a pause of the emulator for the cgroup's reclaim, which the kernel does not time.
func TestWideDelaysUnderPressure(t *testing.T) {
	config := harness.AnyKernel
	config.MemoryMiB, config.CountedTime, config.CPUs = 448, true, 1
	g := harness.NewGuest(t, config)
	g.Set("/sys/kernel/mm/transparent_hugepage/defrag", "madvise")
	g.Set("/proc/sys/vm/compaction_proactiveness", "0")
	g.Set("/proc/sys/kernel/task_delayacct", "1")
	g.Run(`modprobe brd rd_nr=1 rd_size=1048576 && cd /sys/fs/cgroup &&
		echo +memory >cgroup.subtree_control && mkdir short && echo 6M >short/memory.max`)
	// kswapd would do the reclaim itself, if it had a CPU.
	g.Run(`kswapd=$(pgrep kswapd0) && taskset -p 1 $kswapd && chrt --idle -p 0 $kswapd`)
	traceDelays(t, g, pressureScript, "cgroup compaction reclaim")
}
