package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// confirmSwarm checks each child's faults against the count that its parent got from wait4.
func confirmSwarm(t *testing.T, r *jsonReport, output string) {
	t.Helper()
	want, got := map[int]int{}, map[int]int{}
	for line := range strings.Lines(output) {
		var pid, faults int
		if _, err := fmt.Sscanf(line, "child %d took %d", &pid, &faults); err == nil {
			want[pid] = faults
		}
	}
	for _, p := range r.Processes {
		if _, ok := want[p.PID]; ok {
			got[p.PID] = p.Faults
		}
	}
	if len(want) == 0 {
		t.Errorf("swarm had no children:\n%s", output)
	}
	sameAs(t, "faults of the children", want, got)
}

// The kernel's limits on function hooks, which docs/production.md describes. A kretprobe follows ten
// threads at once, and fentry does not enter a hook in which another thread on that CPU was preempted.
const (
	kretprobeLimit = "a kprobe missed the entry or the return"
	fentryLimit    = "skipped a hook that was busy"
)

// excuse makes a report complete if all that it lacks is calls, for these reasons. It reports whether it did.
func (r *jsonReport) excuse(reasons ...string) bool {
	excused := !r.Complete && r.LostFaults == 0 && !slices.ContainsFunc(r.Incomplete, func(given string) bool {
		return !slices.ContainsFunc(reasons, func(reason string) bool { return strings.Contains(given, reason) })
	})
	r.Complete = r.Complete || excused
	return excused
}

func TestHookMechanisms(t *testing.T) {
	onKernels(t, func(_ *testing.T, l *lab) {
		l.workloads("lap", "shapes", "swarm")
		for _, hooks := range []string{"fentry", "kprobe", "tracepoint"} {
			l.sub(hooks, func(t *testing.T, l *lab) {
				r, result := l.trace("--hooks "+hooks+" --fail-on error", witnessed+inTurn(
					"swarm", "lap -d 2048 "+strings.Join(standinDevices, " "), rdmaCore(t, "64.0")+"lap",
					"shapes resize-cq rxe0", "shapes resize-cq mthca0", "shapes reregister hns_0"))
				if !strings.Contains(string(r.raw), `"hooks": "`+hooks+`"`) {
					t.Errorf("the report does not say that it used %s", hooks)
				}
				confirmSwarm(t, r, result.Stdout)
				overflowed := hooks == "kprobe" && r.excuse(kretprobeLimit)
				w := l.testimony()
				w.confirm(t, r)
				w.confirmHeapIsNamed(t, r)
				w.confirmMapsAreNamed(t, r)
				if populated := r.ofKind("index")[1].Faults.Populate; populated != 8 || (result.Status == 0) == overflowed {
					t.Errorf("the index queue of rdma-core 64.0 has %d populate faults, want 8: %s", populated, result)
				}

				swarm := l.start("swarm")
				swarm.await("ready")
				tr := l.attach("--hooks "+hooks, swarm.pid())
				swarm.Input("\n")
				r, _ = tr.finish()
				if hooks == "kprobe" {
					r.excuse(kretprobeLimit)
				}
				r.requireComplete(t)
				confirmSwarm(t, r, swarm.wait().Stdout)
			})
		}
	})
}

// confirmUring requires that each madvise request counts as lost, and no request of another type does.
func confirmUring(s site, hooks string) {
	s.t.Helper()
	s.run(runToReport + "--hooks " + hooks + " -- sh -c 'uring 0 && uring 5'")
	if r := s.report(reportFile); r.Complete || r.Lost != 5 || r.LostFaults != 0 || !mentions(r.Incomplete, "io_uring") {
		s.t.Errorf("by %s, %d events are lost, want 5; reasons: %q", hooks, r.Lost, r.Incomplete)
	}
}

func TestMadviseThroughIOUring(t *testing.T) {
	workload(t, "uring")
	s := localSite(t)
	if result := s.start("uring").wait(); result.Status == 77 {
		need.Skip(t, "needs io_uring: "+result.Stderr)
	}
	confirmUring(s, "auto")
}

// Linux 6.1 has the older of the two tracepoints.
func TestMadviseThroughIOUringByEachHook(t *testing.T) {
	l := newLab(t, guest.Config{Series: guest.Linux61})
	l.workloads("uring")
	for _, hooks := range []string{"fentry", "kprobe", "tracepoint"} {
		confirmUring(l.site(), hooks)
	}
}
