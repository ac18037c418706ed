package test

import (
	"slices"
	"strings"
	"testing"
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
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("shapes")
		var commands []string
		for _, shape := range rdmaShapes {
			commands = append(commands, "shapes "+shape)
		}
		for _, shape := range []string{"resize-cq mlx5_0", "work-queue mlx5_0", "direct mlx5_0"} {
			commands = append(commands, rdmaCore(t, "64.0")+"shapes "+shape)
		}
		r, w := l.confirmed("", inTurn(commands...))
		w.confirmMapsAreNamed(t, r)
		confirmCallSites(t, r, map[string]string{"sq": "write_entries", "devx": "write_entries", "rwq": "fill_work_queue"})
		// Whether the loading of libraries passes the budget depends on the emulator's speed.
		sameAs(t, "warnings", nil, slices.DeleteFunc(r.Warnings, func(text string) bool { return strings.Contains(text, "rate budget") }))
		for _, f := range r.Findings {
			if f.Rule != "datapath-fault" {
				t.Errorf("false alarm: %+v", f)
			}
		}

		// Device memory is mapped from the uverbs file too, but is no buffer.
		r, _ = l.confirmed("", "shapes device-memory mlx5_0")
		var backings []string
		for _, b := range r.ofKind("mr") {
			backings = append(backings, b.Backing)
		}
		sameAs(t, "backings of the registrations", []string{"pinned", "device"}, backings)
		sameAs(t, "findings", nil, r.Findings)
	})
}

// TestUnusualObjectsFoundLate checks that ls sees what has taken the place of a
// changed ring, and nothing of the old one.
func TestUnusualObjectsFoundLate(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("shapes")
		var pids []int
		for _, shape := range append(slices.Clone(rdmaShapes), "device-memory mlx5_0") {
			job := l.start(witnessed + "shapes " + shape + " wait")
			job.await("ready")
			pids = append(pids, job.pid())
		}
		r, _ := l.list("", pids...)
		w := l.lastRounds()
		w.confirm(t, r)
		delete(w.maps, pids[len(pids)-1])
		w.confirmMapsAreNamed(t, r)
	})
}
