package inguest

import (
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// Before rdma-core 40, mlx5's struct for a ring has one member less.
func TestWideWRIDArraysOfDebian11sProvider(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	libraries, err := guest.Debian11RDMACore()
	harness.Must(t, err)
	g.Workloads("lap")
	r, w := g.TraceWitnessed("", harness.Sequence("LD_LIBRARY_PATH="+libraries+" lap mlx5_0"))
	w.CheckHeapIsNamed(t, r)
	if !strings.Contains(string(r.Raw), "rdma-core-bullseye/usr/lib/x86_64-linux-gnu/libmlx5.so") {
		t.Error("the workload did not use the provider of rdma-core 33")
	}
}
