package inguest

import (
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

func TestTenThousandQPs(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("multitude")
	const staying, passing = 10_000, 1000
	m := g.Machine()
	w := m.StartTarget(harness.RunToReport + harness.LargeRing + "-- multitude hns_0")
	faults := w.Do("qps %d", staying) + w.Do("churn %d", passing)
	w.Finish(0)
	r := m.Report("report.json")
	// Linux 6.12 leaves each ring write-protected, and a post is to the first page.
	if r.RequireExact(staying+passing, "rq"); r.Verbs["post_recv"] != faults || r.Count("sq") != staying+passing {
		t.Errorf("%d QPs, and %d faults in post_recv where the workload counted %d", r.Count("sq"), r.Verbs["post_recv"], faults)
	}
}

// Most are there before the attach, since emulating the hooks takes long.
func TestAHundredThousandRegistrations(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("multitude")
	m := g.Machine()
	w := m.StartTarget("exec multitude rxe0")
	w.Do("mrs 94999")
	tracer := m.Attach("", "--kind mr", w.ID)
	w.Do("mrs 5000")
	r := tracer.Stop(0)
	r.RequireComplete(t)
	addresses := map[string]bool{}
	for _, b := range r.OfKind("mr") {
		addresses[b.Address] = b.Live
	}
	if r.Count("mr") != 100_000 || len(addresses) != 100_000 {
		t.Errorf("%d registrations at %d addresses", r.Count("mr"), len(addresses))
	}
}
