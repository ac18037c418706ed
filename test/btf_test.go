package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
)

// stripModules loads the RDMA core and the stand-in without their BTF, as a vendor's modules
// are, until the test ends. It leaves the originals in the folder "btf".
func (l *lab) stripModules() {
	l.t.Helper()
	must(l.t, os.Mkdir(filepath.Join(l.dir, "btf"), 0o755))
	var load []string
	for _, name := range []string{"ib_core", "ib_uverbs", "standin"} {
		original, err := l.Kernel.Standin()
		if name != "standin" {
			original, err = l.Kernel.Module(name)
		}
		must(l.t, err)
		printed(l.t, 0, "cp", original, filepath.Join(l.dir, "btf"))
		printed(l.t, 0, need.Program(l.t, "objcopy"), "--remove-section=.BTF", original, filepath.Join(l.dir, name+".ko"))
		load = append(load, "insmod "+name+".ko")
	}
	l.undo("rmmod standin ib_uverbs ib_core; " + reloadRDMA)
	l.run(unloadRDMA + " && " + strings.Join(load, " && ") + " && ! ls /sys/kernel/btf/{ib_core,ib_uverbs,standin}")
}

func TestModulesWithoutBTF(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap")
		l.stripModules()
		const laps = "lap hns_0 mlx5_0"

		r, w := l.confirmed("--btf btf", laps)
		w.confirmHeapIsNamed(t, r)

		// fentry needs the types, and so sees nothing of these modules.
		r, result := l.trace("--hooks fentry --fail-on child-crash", laps)
		if result.Status != 4 || !mentions(r.Incomplete, "hns_0") || !mentions(r.Incomplete, "cannot be seen") {
			t.Errorf("want status 4 and the devices that cannot be seen; got %d and %q", result.Status, r.Incomplete)
		}

		// With no types at all, each ring lies in a pinned range of the right type of object.
		r, result = l.trace("--fail-on child-crash", witnessed+laps)
		if result.Status != 4 || !mentions(r.Incomplete, "hns_0") || !mentions(r.Incomplete, "--btf") {
			t.Errorf("want status 4, the device and the remedy; got %d and %q", result.Status, r.Incomplete)
		}
		w = l.testimony()
		onRings := 0
		for _, f := range w.faults {
			if f.ring != nil {
				onRings++
			}
		}
		sameAs(t, "faults on the pinned ranges", onRings, r.datapath("queue"))
		for _, ring := range w.rings {
			if ring.Kind != "doorbell" && !slices.ContainsFunc(r.Buffers, func(b jsonBuffer) bool {
				return b.Device == ring.Device && b.Object == ring.Object && b.extent().holds(ring.Address)
			}) {
				t.Errorf("no buffer holds %s", ring)
			}
		}
	})
}
