package inguest

import (
	"fmt"
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// traceRivals requires every call of two threads that preempt each other inside the hooks, each once.
func traceRivals(g *harness.Guest, hooks string) {
	t := g.T
	t.Helper()
	g.Workloads("rivals")
	tracer := g.Start("exec taskset -c 0 " + strings.TrimPrefix(harness.RunToReport, "exec ") + "--hooks " + hooks + " -- rivals")
	var calls int
	_, err := fmt.Sscan(tracer.Await("done").Stdout, &calls)
	harness.Must(t, err)
	if programs := g.Run("bpftool prog").Stdout; !strings.Contains(programs, "recursion_misses") {
		t.Errorf("the kernel has skipped no program, so this shows nothing:\n%s", programs)
	}
	tracer.Input("\n")
	tracer.Wait()
	g.Machine().Report(harness.ReportFile).AllowMissedCalls(harness.MissedCalls{Marked: calls})
}

func TestThreadsPreemptedInsideHooks(t *testing.T) {
	traceRivals(harness.NewGuest(t, guest.Config{Series: guest.LinuxNewest}), "tracepoint")
}

func TestWideThreadsPreemptedInsideFentryHooks(t *testing.T) {
	traceRivals(harness.NewGuest(t, guest.Config{Series: guest.LinuxNewest}), "fentry")
}

// preemptFully lasts until the test ends.
func preemptFully(g *harness.Guest) {
	const model = "/sys/kernel/debug/sched/preempt"
	g.Undo("echo " + g.Run(`sed 's/.*(\(.*\)).*/\1/' `+model+" | tr -d '\n'").Stdout + " >" + model)
	g.Run("echo full >" + model + " && grep '(full)' " + model)
}

// On Linux 6.1 these threads make the kernel skip no program.
func TestWideThreadsFullyPreemptedInsideHooks(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{Series: guest.Linux612})
	preemptFully(g)
	traceRivals(g, "fentry")
}

// By the host's clock, an emulator on a busy machine is preempted far more often than
// real hardware, and now and then has more threads inside a hook than the hook has copies.
func TestWideTwentyRpingsUnderLazyPreemption(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{Series: guest.LinuxNewest, CountedTime: true})
	g.DefaultHooks = true
	g.Run("grep '(lazy)' /sys/kernel/debug/sched/preempt")
	const flags = " -C 10 -a 192.0.2.1"
	for range 20 {
		r, result := g.Trace("", harness.Sequence("rping -s"+flags+" & server=$!", awaitCMListener, "rping -c"+flags, "wait $server"))
		if r.RequireComplete(t); result.Status != 0 || len(r.OfKind("sq")) != 2 {
			t.Fatalf("want the send rings of both sides, got %d: %s", len(r.OfKind("sq")), result)
		}
	}
}
