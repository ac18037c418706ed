package inguest

import (
	"cmp"
	"slices"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// TestDEVXQueues holds the report against the stand-in, which reads the same commands by the kernel's header.
func TestDEVXQueues(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) {
		g.Workloads("devx")
		r, result := g.Trace("--fail-on datapath-fault", harness.Witnessed+"devx")
		w := g.ReadWitness()

		// A report has a umem besides its rings only if it holds more than one queue's.
		all := w.Rings
		w.Rings = slices.DeleteFunc(slices.Clone(all), func(umem harness.Ring) bool {
			return umem.Kind == "devx" && slices.ContainsFunc(all, func(ring harness.Ring) bool { return ring.Kind != "devx" && ring.Extent == umem.Extent })
		})
		w.Check(t, r)
		checkCallSites(t, r, map[string]string{"sq": "write_entries", "rq": "write_entries", "srq": "write_entries", "rwq": "write_entries"})

		setup := 0
		for _, b := range r.OfKind("sq") {
			setup += b.Faults.Setup
		}
		// Until Linux 6.2 a pin faults every page in for writing.
		if pages := 16; g.Kernel.Series != guest.Linux510 && g.Kernel.Series != guest.Linux61 {
			harness.Equal(t, "set-up faults of the ring that was cleared", pages, setup)
			harness.Equal(t, "status of the gate", 3, result.Status)
		} else {
			harness.Equal(t, "status of the gate", 0, result.Status)
		}
		for _, f := range r.Findings {
			if f.Rule != "datapath-fault" {
				t.Errorf("false alarm: %+v", f)
			}
		}
	})
}

func TestDEVXQueuesFoundLateAreJudgedWhole(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("devx")
	job := g.Start(harness.Witnessed + "devx wait")
	job.Await("ready")
	tr := g.Attach("--fail-on datapath-fault", job.PID())
	job.Input("\n")
	r, result := tr.Finish()
	r.RequireComplete(t)

	var want, got []harness.Extent
	for _, ring := range g.ReadWitness().Rings {
		if ring.Kind == "devx" {
			want = append(want, ring.Extent)
		}
	}
	for _, b := range r.OfKind("queue") {
		got = append(got, b.Extent())
	}
	byAddress := func(a, b harness.Extent) int { return cmp.Compare(a.Address, b.Address) }
	slices.SortFunc(want, byAddress)
	slices.SortFunc(got, byAddress)
	harness.Equal(t, "queue buffers, against the driver's umems", want, got)
	// The workload writes two SQs of 64 KiB and an RQ of 32.
	harness.Equal(t, "data-path faults", 40, r.Datapath("queue"))
	if result.Status != 3 || !harness.Mentions(r.Warnings, "judged whole") {
		t.Errorf("want status 3 and a warning; got %d and %q", result.Status, r.Warnings)
	}
}
