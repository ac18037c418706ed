package inguest

import (
	"path/filepath"
	"slices"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// reloadStandin runs a script that loads the stand-in in place of the usual one, until the test ends.
func reloadStandin(g *harness.Guest, script string) {
	g.T.Helper()
	g.Undo("rmmod standin; insmod /run/standin.ko")
	g.Run("rmmod standin && " + script)
}

// TestDriversWithoutUsableTables has vmw_pvrdma0 for a driver that qtrace does
// not know, and an hns whose member "mtr" has another name in the BTF.
func TestDriversWithoutUsableTables(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Workloads("lap")
		reloadStandin(g, `sed 's/\x00mtr\x00/\x00mtx\x00/' /run/standin.ko >/run/renamed.ko &&
			! cmp -s /run/standin.ko /run/renamed.ko && insmod /run/renamed.ko pvrdma=1`)
		if types := harness.ModuleTypes + "/standin.ko"; !g.ModulesHaveBTF() {
			g.Run("mount --bind /run/renamed.ko " + types)
			g.Undo("umount " + types)
		}

		r, _ := g.Trace("", harness.Witnessed+"lap -q 2 vmw_pvrdma0 hns_0")
		w := g.ReadWitness()
		w.CheckVerbs(t, r)
		for _, name := range []string{"pvrdma", "hns"} {
			if !harness.Mentions(r.Warnings, name) {
				t.Errorf("no warning names %s: %q", name, r.Warnings)
			}
		}

		// A ring is part of a pinned range of its own object, and its faults are that range's.
		want, got := harness.FaultTable{}, harness.FaultTable{}
		places := map[harness.Ring]string{}
		for _, ring := range w.Rings {
			if ring.Kind == "doorbell" {
				continue
			}
			kind := map[bool]string{true: "mr", false: "queue"}[ring.Kind == "mr"]
			i := slices.IndexFunc(r.Buffers, func(b harness.Buffer) bool {
				return b.Owner() == ring.RDMAObject && b.Kind == kind && b.Pinned &&
					b.Extent().Contains(ring.Address) && b.Extent().Contains(ring.Address+ring.Bytes-1)
			})
			if i < 0 {
				t.Errorf("no %s holds %s", kind, ring)
				continue
			}
			places[ring] = r.Buffers[i].Ring().String()
			if _, seen := want[places[ring]]; !seen {
				want.Add(places[ring], harness.NoVerb, 0)
				got.AddBuffer(places[ring], r.Buffers[i])
			}
		}
		for _, f := range w.Faults {
			if f.Ring != nil {
				want.Add(places[*f.Ring], f.Verb, 1)
			}
		}
		harness.Equal(t, "faults on the pinned ranges", want, got)

		g.Sub("found late", func(t *testing.T, g *harness.Guest) {
			lap := g.Start("lap -w vmw_pvrdma0 hns_0")
			lap.Await("ready")
			r, result := g.List("--fail-on datapath-fault", lap.PID())
			if result.Status != 4 || !harness.Mentions(r.Incomplete, "vmw_pvrdma0") || !harness.Mentions(r.Incomplete, "hns_0") {
				t.Errorf("the pins are past, so want status 4 and both devices named; got %d and %q", result.Status, r.Incomplete)
			}
		})
	})
}

const (
	unloadRDMA = "rdma link delete rxe0 && rmmod standin rdma_rxe rdma_ucm rdma_cm iw_cm ib_cm ib_uverbs $(ls /sys/module | grep -x ib_uverbs_support) ib_core"
	loadRDMA   = "modprobe ib_uverbs && insmod /run/standin.ko"
	reloadRDMA = "test -d /sys/module/standin || { " + loadRDMA + "; }; modprobe -a rdma_rxe rdma_ucm && rdma link add rxe0 type rxe netdev lab"
)

func TestLoadedAfterTheTraceBegan(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Workloads("lap")
		g.Undo(reloadRDMA)
		g.Run(unloadRDMA)

		// The providers are loaded, and the devices opened, only after the line.
		lap := g.Start(harness.Witnessed + "lap -W hns_0 mlx5_0")
		lap.Await("started")
		shell := g.Start("read -r; exec /bin/true")
		tr := g.Attach("", lap.PID(), shell.PID())
		g.Run(loadRDMA)
		awaitModules(g, shell)
		lap.Input("\n")
		r, _ := tr.Finish()
		w := g.ReadWitness()
		w.Check(t, r)
		w.CheckHeapIsNamed(t, r)

		// With no time between the module and its use, the report may be incomplete, but never wrong.
		g.Run("rmmod standin")
		r, result := g.Trace("", harness.Witnessed+harness.Sequence("insmod /run/standin.ko", "lap"))
		if result.Status != 0 {
			t.Fatal(result)
		}
		if w := g.ReadWitness(); r.Complete {
			w.Check(t, r)
		}
	})
}

func TestModuleUnloadedDuringTheTrace(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("lap")
	g.Undo("test -d /sys/module/standin || insmod /run/standin.ko")
	tr := g.StartTrace("", harness.Witnessed+harness.Sequence("lap hns_0", "rmmod standin", "echo unloaded", "read line", "/bin/true", "read line", "lap mlx5_0"))
	tr.Await("unloaded")
	g.Run("insmod /run/standin.ko")
	awaitModules(g, tr)
	tr.Input("\n")
	r, _ := tr.Finish()
	g.ReadWitness().Check(t, r)
}

// awaitModules waits until a tracer has taken in the modules that are loaded by now. The traced shell
// must run the program "true" on a line of input; the tracer acts on its events in order.
func awaitModules(g *harness.Guest, shell harness.Job) {
	g.T.Helper()
	shell.Input("\n")
	harness.AwaitRecorded(g.T, filepath.Join(g.Dir, harness.RecordingFile), `"type":"exec".*"name":"true"`)
}
