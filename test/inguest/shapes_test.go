package inguest

import (
	"slices"
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// rdmaShapes are the arguments of workloads/shapes.c.
var rdmaShapes = []string{
	"resize-cq mlx5_0", "resize-cq mthca0", "resize-cq rxe0", "resize-srq rxe0",
	"reregister hns_0", "reregister mlx5_0",
	"shared-receives hns_0", "shared-receives mlx5_0", "shared-receives mthca0", "shared-receives rxe0",
	"ringless mlx5_0", "raw-packet mlx5_0", "work-queue mlx5_0",
	"direct mlx5_0", "devx mlx5_0", "on-demand mlx5_0",
}

func TestUnusualObjects(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Workloads("shapes")
		var commands []string
		for _, shape := range rdmaShapes {
			commands = append(commands, "shapes "+shape)
		}
		for _, shape := range []string{"resize-cq mlx5_0", "work-queue mlx5_0", "direct mlx5_0"} {
			commands = append(commands, harness.RDMACore(t, "64.0")+"shapes "+shape)
		}
		r, w := g.TraceWitnessed("", harness.Sequence(commands...))
		w.CheckMapsAreNamed(t, r)
		checkCallSites(t, r, map[string]string{"sq": "write_entries", "devx": "write_entries", "rwq": "fill_work_queue"})
		// Whether the loading of libraries passes the budget depends on the emulator's speed.
		harness.Equal(t, "warnings", nil, slices.DeleteFunc(r.Warnings, func(text string) bool { return strings.Contains(text, "rate budget") }))
		for _, f := range r.Findings {
			if f.Rule != "datapath-fault" {
				t.Errorf("false alarm: %+v", f)
			}
		}

		// Device memory is mapped from the uverbs file too, but is no buffer.
		r, _ = g.TraceWitnessed("", "shapes device-memory mlx5_0")
		var backings []string
		for _, b := range r.OfKind("mr") {
			backings = append(backings, b.Backing)
		}
		want, refused := []string{"pinned", "device"}, 0
		if g.Kernel.Series == guest.Linux510 { // it cannot register a dma-buf
			want, refused = want[:1], 1
		}
		harness.Equal(t, "backings of the registrations", want, backings)
		if len(r.Findings) != refused || len(r.OfRule("create-failed")) != refused {
			t.Errorf("want %d refused calls and no other finding; got %+v", refused, r.Findings)
		}
	})
}

// TestUnusualObjectsFoundLate checks that ls sees what has taken the place of a
// changed ring, and nothing of the old one.
func TestUnusualObjectsFoundLate(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) {
		g.Workloads("shapes")
		var pids []int
		for _, shape := range append(slices.Clone(rdmaShapes), "device-memory mlx5_0") {
			job := g.Start(harness.Witnessed + "shapes " + shape + " wait")
			job.Await("ready")
			pids = append(pids, job.PID())
		}
		r, _ := g.List("", pids...)
		w := g.ReadLastRounds()
		w.Check(t, r)
		delete(w.Maps, pids[len(pids)-1])
		w.CheckMapsAreNamed(t, r)
	})
}
