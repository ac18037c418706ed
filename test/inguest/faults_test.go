package inguest

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// Only a guest has fentry and kprobes, and no other user of BPF.
func TestWideSIGKILLLeavesTheKernelAsItWas(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	const state = `bpftool prog; bpftool map | grep -v libbpf; bpftool link; ls /sys/fs/bpf
		cat /sys/kernel/tracing/{kprobe_events,uprobe_events,enabled_functions} /sys/kernel/debug/kprobes/list
		cat /sys/module/{ib_uverbs,standin}/refcnt`
	awaitRestored := func(want string) {
		harness.Eventually(t, func() error {
			if got := g.Try(state).Stdout; !strings.HasPrefix(got, want) {
				return fmt.Errorf("before:\n%s\nafter:\n%s", want, got)
			}
			return nil
		})
	}
	// Earlier tests' programs may still be on their way out.
	harness.Eventually(t, func() error { return harness.Match(g.Run("echo :$(bpftool prog)$(bpftool map):").Stdout, "^::$") })
	before := g.Try(state).Stdout
	for _, hooks := range []string{"fentry", "kprobe"} {
		harness.KillAtRandom(g.Machine(), 3, "--hooks "+hooks, func(harness.Job) {})
		awaitRestored(before)
	}
}

func TestWideFullPreemption(t *testing.T) { harness.OnKernels(t, traceUnderFullPreemption) }

func traceUnderFullPreemption(t *testing.T, g *harness.Guest) {
	// Linux 5.10 keeps the model that it was built with.
	if g.Kernel.Series != guest.Linux510 {
		preemptFully(g)
	}
	m := g.Machine()
	harness.AttachToChains(m, 2, harness.FentryLimit, harness.KretprobeLimit)

	// With one CPU for both, the tracer's system calls and the faults preempt each other.
	w := m.StartTarget("exec taskset -c 0 strain")
	tracer := m.Attach("taskset -c 0", "", w.ID)
	before := w.KernelFaults()
	faults := w.Do("touch 10000") + w.Do("churn 300")
	w.Do("storm 20000")
	all := w.KernelFaults() - before
	r := tracer.Stop(0)
	if r.RequireExact(faults, "sq", "rq"); r.Faults() != all {
		t.Errorf("%d faults in all, and the kernel counted %d", r.Faults(), all)
	}
}

// An exec that gains privileges strips the task's perf events.
func TestExecThatGainsPrivileges(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("strain")
	g.Undo("rm /run/raised")
	for name, grant := range map[string]string{"setuid": "chmod u+s", "cap_ipc_lock": "setcap cap_ipc_lock=ep"} {
		g.Sub(name, func(t *testing.T, g *harness.Guest) {
			g.Run("install $(command -v strain) /run/raised && " + grant + " /run/raised")
			m := g.Machine()
			w := m.StartTarget(harness.RunToReport + "--user nobody --events --fail-on child-crash -- strain")
			faults := w.Do("touch 10")
			m.Freeze(w)
			w.Do("exec 0 /run/raised")
			missed := w.Do("touch 200")
			w.Signal(syscall.SIGCONT)
			// A fault on a queue of a new kind shows that the tracer is back.
			harness.Eventually(t, func() error {
				w.Do("churn 1")
				return harness.Match(w.Await("").Stderr, `fault.* rq`)
			})
			faults += w.Do("touch 3000")
			w.Finish(4)

			r := m.Report("report.json")
			if got := r.Datapath("sq"); r.Complete || got != faults || r.LostFaults < missed || !harness.Mentions(r.Incomplete, "privilege") {
				t.Errorf("%d faults and %d lost, want %d and at least %d; reasons: %q", got, r.LostFaults, faults, missed, r.Incomplete)
			}
		})
	}
}
