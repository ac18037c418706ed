package inguest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/test/harness"
)

// stripModules loads the RDMA core and the stand-in without their BTF, as a vendor's modules
// are, until the test ends. It leaves the originals in the folder "btf".
func stripModules(g *harness.Guest) {
	g.T.Helper()
	harness.Must(g.T, os.Mkdir(filepath.Join(g.Dir, "btf"), 0o755))
	var load []string
	names := []string{"ib_core", "ib_uverbs", "standin"}
	if _, err := g.Kernel.Module("ib_uverbs_support"); err == nil {
		names = slices.Insert(names, 1, "ib_uverbs_support")
	}
	for _, name := range names {
		original, err := g.Kernel.Standin()
		if name != "standin" {
			original, err = g.Kernel.Module(name)
		}
		harness.Must(g.T, err)
		harness.Run(g.T, 0, "cp", original, filepath.Join(g.Dir, "btf"))
		harness.Run(g.T, 0, need.Program(g.T, "objcopy"), "--remove-section=.BTF", original, filepath.Join(g.Dir, name+".ko"))
		load = append(load, "insmod "+name+".ko")
	}
	slices.Reverse(names)
	g.Undo("rmmod " + strings.Join(names, " ") + "; " + reloadRDMA)
	g.Run(unloadRDMA + " && " + strings.Join(load, " && ") + " && ! ls /sys/kernel/btf/{ib_core,ib_uverbs,standin}")
}

func TestModulesWithoutBTF(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.DefaultHooks = true
		g.Workloads("lap")
		types := harness.ModuleTypes
		if g.ModulesHaveBTF() {
			stripModules(g)
			types = "btf"
		}
		const laps = "lap hns_0 mlx5_0"

		r, w := g.TraceWitnessed("--btf "+types, laps)
		w.CheckHeapIsNamed(t, r)

		// fentry needs the types, and so sees nothing of these modules.
		r, result := g.Trace("--hooks fentry --fail-on child-crash", harness.Bare+laps)
		if result.Status != 4 || !harness.Mentions(r.Incomplete, "hns_0") || !harness.Mentions(r.Incomplete, "cannot be seen") {
			t.Errorf("want status 4 and the devices that cannot be seen; got %d and %q", result.Status, r.Incomplete)
		}

		// With no types at all, each ring lies in a pinned range of the right type of object.
		r, result = g.Trace("--fail-on child-crash", harness.Bare+harness.Witnessed+laps)
		if result.Status != 4 || !harness.Mentions(r.Incomplete, "hns_0") || !harness.Mentions(r.Incomplete, "--btf") {
			t.Errorf("want status 4, the device and the remedy; got %d and %q", result.Status, r.Incomplete)
		}
		w = g.ReadWitness()
		w.CheckVerbs(t, r)
		onRings := 0
		for _, f := range w.Faults {
			if f.Ring != nil {
				onRings++
			}
		}
		harness.Equal(t, "faults on the pinned ranges", onRings, r.Datapath("queue"))
		for _, ring := range w.Rings {
			if ring.Kind != "doorbell" && !slices.ContainsFunc(r.Buffers, func(b harness.Buffer) bool {
				return b.Device == ring.Device && b.Object == ring.Object && b.Extent().Contains(ring.Address)
			}) {
				t.Errorf("no buffer holds %s", ring)
			}
		}
	})
}
