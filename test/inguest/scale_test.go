package inguest

import (
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

func TestAThousandQPs(t *testing.T)       { traceQueuePairs(t, 1000, 100) }
func TestWideTenThousandQPs(t *testing.T) { traceQueuePairs(t, 10_000, 1000) }

// traceQueuePairs posts once to QPs that stay, and to QPs that are destroyed at once.
func traceQueuePairs(t *testing.T, staying, passing int) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("multitude")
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

func TestFiveThousandRegistrations(t *testing.T)         { traceRegistrations(t, 5000) }
func TestWideAHundredThousandRegistrations(t *testing.T) { traceRegistrations(t, 100_000) }

// traceRegistrations makes most of them before the attach, since emulating the hooks takes long.
func traceRegistrations(t *testing.T, count int) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("multitude")
	m := g.Machine()
	w := m.StartTarget("exec multitude rxe0")
	w.Do("mrs %d", count-count/20-1) // multitude has one of its own
	tracer := m.Attach("", "--kind mr", w.ID)
	w.Do("mrs %d", count/20)
	r := tracer.Stop(0)
	r.RequireComplete(t)
	addresses := map[string]bool{}
	for _, b := range r.OfKind("mr") {
		addresses[b.Address] = b.Live
	}
	if r.Count("mr") != count || len(addresses) != count {
		t.Errorf("%d registrations at %d addresses", r.Count("mr"), len(addresses))
	}
}
