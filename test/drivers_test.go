package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"qtrace/test/guest"
)

// reloadStandin runs a script that loads the stand-in in place of the usual one, until the test ends.
func (l *lab) reloadStandin(script string) {
	l.t.Helper()
	l.undo("rmmod standin; insmod /run/standin.ko")
	l.run("rmmod standin && " + script)
}

func mentions(lines []string, word string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, word) })
}

// TestDriversWithoutUsableTables has vmw_pvrdma0 for a driver that qtrace does
// not know, and an hns whose member "mtr" has another name in the BTF.
func TestDriversWithoutUsableTables(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap")
		l.reloadStandin(`sed 's/\x00mtr\x00/\x00mtx\x00/' /run/standin.ko >/run/renamed.ko &&
			! cmp -s /run/standin.ko /run/renamed.ko && insmod /run/renamed.ko pvrdma=1`)

		r, _ := l.trace("", witnessed+"lap -q 2 vmw_pvrdma0 hns_0")
		w := l.testimony()
		w.confirmVerbs(t, r)
		for _, name := range []string{"pvrdma", "hns"} {
			if !mentions(r.Warnings, name) {
				t.Errorf("no warning names %s: %q", name, r.Warnings)
			}
		}

		// A ring is part of a pinned range of its own object, and its faults are that range's.
		want, got := faultTable{}, faultTable{}
		places := map[namedRing]string{}
		for _, ring := range w.rings {
			if ring.Kind == "doorbell" {
				continue
			}
			kind := map[bool]string{true: "mr", false: "queue"}[ring.Kind == "mr"]
			i := slices.IndexFunc(r.Buffers, func(b jsonBuffer) bool {
				return b.object() == ring.rdmaObject && b.Kind == kind && b.Pinned &&
					b.extent().holds(ring.Address) && b.extent().holds(ring.Address+ring.Bytes-1)
			})
			if i < 0 {
				t.Errorf("no %s holds %s", kind, ring)
				continue
			}
			places[ring] = r.Buffers[i].ring().String()
			if _, seen := want[places[ring]]; !seen {
				want.add(places[ring], noVerb, 0)
				got.addBuffer(places[ring], r.Buffers[i])
			}
		}
		for _, f := range w.faults {
			if f.ring != nil {
				want.add(places[*f.ring], f.verb, 1)
			}
		}
		sameAs(t, "faults on the pinned ranges", want, got)

		l.sub("found late", func(t *testing.T, l *lab) {
			lap := l.start("lap -w vmw_pvrdma0 hns_0")
			lap.await("ready")
			r, result := l.list("--fail-on datapath-fault", lap.pid())
			if result.Status != 4 || !mentions(r.Incomplete, "vmw_pvrdma0") || !mentions(r.Incomplete, "hns_0") {
				t.Errorf("the pins are past, so want status 4 and both devices named; got %d and %q", result.Status, r.Incomplete)
			}
		})
	})
}

const (
	unloadRDMA = "rdma link delete rxe0 && rmmod standin rdma_rxe rdma_ucm rdma_cm iw_cm ib_cm ib_uverbs ib_core"
	loadRDMA   = "modprobe ib_uverbs && insmod /run/standin.ko"
	reloadRDMA = "test -d /sys/module/standin || { " + loadRDMA + "; }; modprobe -a rdma_rxe rdma_ucm && rdma link add rxe0 type rxe netdev lab"
)

func TestLoadedAfterTheTraceBegan(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap")
		l.undo(reloadRDMA)
		l.run(unloadRDMA)

		// The providers are loaded, and the devices opened, only after the line.
		lap := l.start(witnessed + "lap -W hns_0 mlx5_0")
		lap.await("started")
		tr := l.attach("", lap.pid())
		l.run(loadRDMA)
		l.awaitIdle(tr.pid())
		lap.Input("\n")
		r, _ := tr.finish()
		w := l.testimony()
		w.confirm(t, r)
		w.confirmHeapIsNamed(t, r)

		// With no time between the module and its use, the report may be incomplete, but never wrong.
		l.run("rmmod standin")
		r, result := l.trace("", witnessed+inTurn("insmod /run/standin.ko", "lap"))
		if result.Status != 0 {
			t.Fatal(result)
		}
		if w := l.testimony(); r.Complete {
			w.confirm(t, r)
		}
	})
}

func TestModuleUnloadedDuringTheTrace(t *testing.T) {
	l := newLab(t, guest.Config{})
	l.workloads("lap")
	l.undo("test -d /sys/module/standin || insmod /run/standin.ko")
	tr := l.startTrace("", witnessed+inTurn("lap hns_0", "rmmod standin", "echo unloaded", "read line", "lap mlx5_0"))
	tr.await("unloaded")
	l.run("insmod /run/standin.ko")
	l.awaitIdle(tr.pid())
	tr.Input("\n")
	r, _ := tr.finish()
	l.testimony().confirm(t, r)
}

// awaitIdle waits until a process has used next to no CPU time for two seconds.
func (l *lab) awaitIdle(pid int) {
	l.t.Helper()
	l.run(fmt.Sprintf(`ticks() { read -ra stat </proc/%d/stat; echo $((stat[13] + stat[14])); }
		until before=$(ticks); sleep 2; (($(ticks) - before < 20)); do :; done`, pid))
}
