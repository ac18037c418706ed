package inguest

import (
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

func TestHookMechanisms(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(_ *testing.T, g *harness.Guest) {
		g.Workloads("lap", "shapes", "swarm")
		for _, hooks := range []string{"fentry", "kprobe", "tracepoint"} {
			g.Sub(hooks, func(t *testing.T, g *harness.Guest) {
				// Only the 64 threads of swarm's children can be more than ten in one call. Each has a stack
				// mapped, maps its pages, makes its marked call, and discards its stack when it ends.
				allowed := harness.MissedCalls{Marked: 64}
				if hooks == "kprobe" {
					allowed.Reasons, allowed.Most = []string{harness.KretprobeLimit}, 4*64
				}
				// fentry cannot hook a module without BTF. By default the RDMA core then gets kprobes, and the rest fentry.
				flags := "--hooks " + hooks
				if hooks == "fentry" && !g.ModulesHaveBTF() {
					flags = "--hooks auto"
				}
				r, result := g.Trace(flags+" --fail-on error", harness.Witnessed+harness.Sequence(
					"swarm", "lap -d 2048 "+strings.Join(standinDevices, " "), harness.RDMACore(t, "64.0")+"lap",
					"shapes resize-cq rxe0", "shapes resize-cq mthca0", "shapes reregister hns_0"))
				if !strings.Contains(string(r.Raw), `"hooks": "`+hooks+`"`) {
					t.Errorf("the report does not say that it used %s", hooks)
				}
				harness.CheckSwarm(t, r, result.Stdout)
				overflowed := r.AllowMissedCalls(allowed)
				w := g.ReadWitness()
				w.Check(t, r)
				w.CheckHeapIsNamed(t, r)
				w.CheckMapsAreNamed(t, r)
				if populated := r.OfKind("index")[1].Faults.Populate; populated != 8 || (result.Status == 0) == overflowed {
					t.Errorf("the index queue of rdma-core 64.0 has %d populate faults, want 8: %s", populated, result)
				}

				swarm := g.Start("swarm")
				swarm.Await("ready")
				tr := g.Attach("--hooks "+hooks, swarm.PID())
				swarm.Input("\n")
				r, _ = tr.Finish()
				r.AllowMissedCalls(allowed)
				harness.CheckSwarm(t, r, swarm.Wait().Stdout)
			})
		}
	})
}

// Linux 6.1 has the older of the two tracepoints.
func TestMadviseThroughIOUringByEachHook(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{Series: guest.Linux61})
	g.Workloads("uring")
	for _, hooks := range []string{"fentry", "kprobe", "tracepoint"} {
		harness.CheckUring(g.Machine(), hooks)
	}
}
