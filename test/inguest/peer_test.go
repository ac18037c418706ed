package inguest

import (
	"testing"

	"qtrace/test/harness"
)

// With ib_peer loaded, the stand-in's mlx5 pins as under NVIDIA's OFED, and never calls ib_umem_get.
func TestPinsOfAKernelWithPeerMemory(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("lap")
	g.Undo("! test -d /sys/module/ib_peer || rmmod ib_peer")

	g.Sub("a function that has no hook", func(t *testing.T, g *harness.Guest) {
		r, _ := g.Trace("", harness.Sequence("insmod /run/ib_peer.ko", "lap hns_0 mlx5_0"))
		if !harness.Mentions(r.Incomplete, "the driver of mlx5_0 pinned memory through a function that has no hook") || len(r.Incomplete) != 1 {
			t.Errorf("want only mlx5_0 to make the report incomplete; got %q", r.Incomplete)
		}
	})

	limited := "! prlimit --memlock=65536 setpriv --bounding-set -ipc_lock lap mlx5_0"
	r, _ := g.Trace("", harness.Sequence(harness.Witnessed+"lap mlx5_0", limited))
	r.RequireComplete(t)
	if failed := r.OfRule("pin-failed"); len(failed) != 1 || !harness.Mentions([]string{failed[0].Message}, "limit is 64 KiB") {
		t.Errorf("want one pin to fail on the limit; got %+v", r.Findings)
	}
	// The workload registers one page that it has not touched.
	for _, ring := range g.ReadWitness().Rings {
		for _, b := range r.OfKind("mr") {
			if b.Ring() == ring && b.Faults.Pin == 1 {
				return
			}
		}
	}
	t.Errorf("no registration has its one pin fault: %+v", r.OfKind("mr"))
}
