package inguest

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

const fourProviders = " hns_0 erdma_0 mlx5_0 mthca0"

func TestWarmProviders(t *testing.T) { checkWarmProviders(harness.NewGuest(t, guest.Config{})) }

func TestWarmUnderTraffic(t *testing.T) {
	checkWarmUnderTraffic(harness.NewGuest(t, guest.Config{}), 10)
}

func TestWarmLimits(t *testing.T) { checkWarmLimits(harness.NewGuest(t, harness.AnyKernel)) }

func TestWideWarmOnEveryKernel(t *testing.T) {
	harness.OnEveryKernel(t, func(_ *testing.T, g *harness.Guest) {
		g.Sub("providers", func(_ *testing.T, g *harness.Guest) { checkWarmProviders(g) })
		g.Sub("limits", func(_ *testing.T, g *harness.Guest) { checkWarmLimits(g) })
		g.Sub("huge pages", func(_ *testing.T, g *harness.Guest) { checkWarmHugetlb(g) })
		g.Sub("traffic", func(_ *testing.T, g *harness.Guest) { checkWarmUnderTraffic(g, 20) })
	})
}

func TestWideWarmAThousandTimesUnderTraffic(t *testing.T) {
	checkWarmUnderTraffic(harness.NewGuest(t, guest.Config{}), 1000)
}

// lapFaults lets a lap post, and returns the faults that its own getrusage counted in the verbs.
func lapFaults(t *testing.T, lap harness.GuestJob) int {
	t.Helper()
	lap.Input("\n")
	return printedFaults(t, lap.Await("poll_cq").Stdout)
}

// printedFaults sums the counts in the output of a lap.
func printedFaults(t *testing.T, output string) (faults int) {
	t.Helper()
	counts := regexp.MustCompile(`calls +(\d+) faults`).FindAllStringSubmatch(output, -1)
	if len(counts) != 4 {
		t.Fatalf("want a count for each of four verbs:\n%s", output)
	}
	for _, count := range counts {
		faults += int(harness.ParseNumber(t, count[1]))
	}
	return faults
}

// devxFaults returns what getrusage counted while devx filled each ring of its QPs.
func devxFaults(g *harness.Guest) string {
	return strings.Join(strings.Fields(g.Run("grep -h '^window - mlx5_0 qp' witness.* | cut -d ' ' -f 6; rm witness.*").Stdout), " ")
}

func checkWarmProviders(g *harness.Guest) {
	t, m := g.T, g.Machine()
	g.Workloads("lap", "devx")
	start := func(command string) harness.GuestJob {
		job := g.Start(command)
		job.Await("ready")
		return job
	}
	plain, forking := start("lap -c -w"+fourProviders), start("lap -c -w -f"+fourProviders)
	devx := start(harness.Witnessed + "devx wait")
	// Until Linux 6.2 a pin faults every page in for writing, so only heap arrays are cold.
	status, unsplit := 0, map[string]int{}
	if g.Kernel.Series != guest.Linux510 && g.Kernel.Series != guest.Linux61 {
		status, unsplit = 3, map[string]int{"unsplit": 4*16 + 48} // half of each WQ's umem, and all that the QPs share
	}
	warmed := m.Warm(status, "", plain.PID(), forking.PID(), devx.PID())
	harness.Equal(t, "pages left", unsplit, warmed.Left)
	harness.Equal(t, "faults after warm", 0, lapFaults(t, plain))

	forking.Input("\n")
	forking.Await("forked")
	again := m.Warm(0, "--kind sq,rq,srq,sge,index,cq,doorbell,wrid,devx", forking.PID(), devx.PID())
	harness.Equal(t, "faults after a fork and another warm", 0, lapFaults(t, forking))
	devx.Input("\n")
	devx.Wait()
	harness.Equal(t, "faults on DEVX queues", "0 0 0 0", devxFaults(g))

	control := lapFaults(t, start("lap -c -w"+fourProviders))
	if t.Logf("%d faults unwarmed; warmed %+v, and then %+v", control, warmed, again); control < 100 || again.AddedBytes == 0 {
		t.Errorf("the lap or the fork left nothing to warm")
	}

	tracer := g.StartTrace("--warm", harness.Sequence("lap -c -f"+fourProviders, harness.Witnessed+"devx wait"))
	tracer.Await("forked")
	harness.Eventually(t, func() error {
		return harness.Match(g.Run("qtrace ls --name lap").Stdout, "no queue has a cold page")
	})
	harness.Equal(t, "faults under --warm, after a fork", 0, lapFaults(t, tracer.GuestJob))
	tracer.Await("ready")
	if status != 0 { // the send ring of the last QP that has one
		harness.AwaitRecorded(t, filepath.Join(g.Dir, harness.RecordingFile), `(?s)"type":"warm".*"comm":"devx","buffer":"mlx5_0 qp \d+ rq".*"type":"warm"`)
	}
	tracer.Input("\n")
	r, _ := tracer.Finish()
	r.RequireComplete(t)
	harness.Equal(t, "faults on DEVX queues under --warm", "0 0 0 0", devxFaults(g))
	if r.Warming() == nil || len(r.Warming().Left) > 0 {
		t.Errorf("want a report that is marked as warmed, with nothing left: %+v", r.Warming())
	}
}

// The workload ends a round only once its pagemap shows that a warming has happened.
func checkWarmUnderTraffic(g *harness.Guest, rounds int) {
	g.Workloads("warmed")
	r, result := g.Trace("--warm --kind sq,rq,cq,wrid,doorbell,mr", fmt.Sprint("warmed ", rounds))
	warming := r.Warming()
	g.T.Logf("%swarmed %+v", result.Stdout, warming)
	if result.Status != 0 || warming.ByName["still"] == 0 || warming.ByName["busy"] == 0 {
		g.T.Errorf("want %d warmings with no wrong byte and no error; got %s", rounds, result)
	}
	harness.Equal(g.T, "stale pins", nil, r.OfRule("stale-pin"))
}

func checkWarmLimits(g *harness.Guest) {
	t, m := g.T, g.Machine()
	g.Workloads("coldring")
	const outer, inner, limit = "/sys/fs/cgroup/warm", "/sys/fs/cgroup/warm/inner", 40 << 20
	if !strings.Contains(g.Run("cat /sys/fs/cgroup/cgroup.subtree_control").Stdout, "memory") {
		g.Run("echo +memory >/sys/fs/cgroup/cgroup.subtree_control")
		g.Undo("echo -memory >/sys/fs/cgroup/cgroup.subtree_control")
	}
	// The limit is on a group above the process's own.
	g.Run(fmt.Sprintf("mkdir -p %s && echo %d >%s/memory.max", inner, limit, outer))
	g.Undo("rmdir " + inner + " " + outer)
	w := m.StartTarget("echo $$ >" + inner + "/cgroup.procs; exec coldring")

	dropped, protected := w.Do("ring pinned 8"), w.Do("ring pinned 4")
	w.Do("drop %d", dropped)
	w.Do("protect %d", protected)
	if !g.ModulesHaveBTF() {
		g.Try(fmt.Sprint(harness.Bare, "qtrace warm -p ", w.ID))
		harness.Equal(t, "pages present where pins that cannot be listed were dropped", 0, w.Do("present %d", dropped))
	}
	large := w.Do("ring plain 16384")
	got := m.Warm(3, "--kind sq,mr", w.ID)

	// A pinned page is in two buffers: the ring and the registration.
	// Before Linux 5.19 mprotect leaves the pages read-only, and a write fault copies one that is pinned.
	want := map[string]int{"dropped": 2 * 8, "memory-limit": 16384 - w.Do("present %d", large)}
	if g.Kernel.Series == guest.Linux510 {
		want["pinned"] = 2 * 4
	}
	harness.Equal(t, "pages left", want, got.Left)
	harness.Equal(t, "pages present where pinned ones were dropped", 0, w.Do("present %d", dropped))
	used := int(harness.ParseNumber(t, strings.TrimSpace(g.Run("cat "+outer+"/memory.current").Stdout)))
	if used < limit/2 || used > limit*9/10 {
		t.Errorf("the group uses %d of %d bytes; want about four fifths", used, limit)
	}
	harness.Must(t, harness.Match(g.Run("cat "+outer+"/memory.events").Stdout, `^max 0$`, `^oom 0$`))
	w.Finish(0)
}

// The tracer cannot read what a driver without a table had pinned before it came.
func TestWarmLeavesWhatAnUnknownDriverMayHavePinned(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("coldring")
	reloadStandin(g, "insmod /run/standin.ko pvrdma=1")
	m := g.Machine()
	unknown, known := m.StartTarget("DEVICE=vmw_pvrdma0 exec coldring"), m.StartTarget("exec coldring")
	dropped := unknown.Do("ring pinned 8")
	unknown.Do("drop %d", dropped)
	known.Do("ring pinned 8")
	plain := known.Do("ring plain 4")
	harness.Equal(t, "pages left", map[string]int{"unlisted-pins": 8}, m.Warm(3, "", unknown.ID, known.ID).Left)
	harness.Equal(t, "pages present where pins were dropped, and in a process whose pins are all known",
		[]int{0, 4}, []int{unknown.Do("present %d", dropped), known.Do("present %d", plain)})
	unknown.Finish(0)
	known.Finish(0)
}

// Linux 7.3 lets go of the lock for every read, so there the workload cannot jam it.
func TestWarmDoesNotHangOnTheMmapLock(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{Series: guest.Linux61})
	g.Workloads("coldring")
	g.Run("modprobe fuse")
	m := g.Machine()
	w, other := m.StartTarget("cd $(mktemp -d); exec coldring"), m.StartTarget("exec coldring")
	ring, others := w.Do("ring plain 8"), other.Do("ring plain 8")
	unjam := fmt.Sprint("kill -KILL ", w.Do("jam"))
	harness.Eventually(t, func() error { return harness.Match(m.Run(fmt.Sprintf("cat /proc/%d/stack", w.ID)), "munmap") })
	result := g.Try(fmt.Sprintf("qtrace warm -p %d,%d", w.ID, other.ID))
	g.Run(unjam)
	harness.Must(t, harness.Match(result.Stderr, fmt.Sprintf("the mmap lock of process %d was not free", w.ID)))
	harness.Equal(t, "status, and pages present in each", []int{4, 0, 8}, []int{result.Status, w.Do("present %d", ring), other.Do("present %d", others)})
}

func checkWarmHugetlb(g *harness.Guest) {
	t, m := g.T, g.Machine()
	g.Workloads("coldring")
	g.Set("/proc/sys/vm/nr_hugepages", "1")
	w := m.StartTarget("exec coldring")
	ring := w.Do("ring hugetlb 512")
	harness.Equal(t, "bytes added", 2<<20, m.Warm(0, "", w.ID).AddedBytes)
	harness.Equal(t, "faults", 0, w.Do("lap %d", ring))
	w.Do("fork")
	harness.Equal(t, "pages left while a child shares them", map[string]int{"huge-page": 512}, m.Warm(3, "", w.ID).Left)
	w.Do("reap")
	w.Finish(0)
}

func TestWideWarmPutsPagesOnTheNodeOfTheProcess(t *testing.T) {
	g := harness.NewGuest(t, twoNodes)
	g.Workloads("coldring")
	cpus := strings.Fields(g.Run("cat /sys/devices/system/node/node[01]/cpulist").Stdout)
	for node := range 2 {
		w := g.Machine().StartTarget("exec taskset -c " + cpus[node] + " coldring")
		w.Do("ring plain 77")
		g.Run(fmt.Sprintf("taskset -c %s qtrace warm -p %d", cpus[1-node], w.ID))
		harness.Must(t, harness.Match(g.Run(fmt.Sprintf("cat /proc/%d/numa_maps", w.ID)).Stdout, fmt.Sprintf(` anon=77 .*N%d=77 `, node)))
		w.Signal(syscall.SIGKILL)
	}
}
