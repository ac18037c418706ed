package test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
)

var standinDevices = []string{"hns_0", "erdma_0", "mlx5_0", "mthca0"}

// everyProvider returns a lap on each stand-in device with the oldest and the newest rdma-core.
func everyProvider(t *testing.T, options string) (commands []string) {
	t.Helper()
	for _, version := range []string{"44", "64.0"} {
		for _, device := range standinDevices {
			commands = append(commands, rdmaCore(t, version)+"lap "+options+" "+device)
		}
	}
	return commands
}

// datapathByKind leaves out what differs from run to run: processes, numbers and addresses.
func datapathByKind(r *jsonReport) faultTable {
	table := faultTable{}
	for _, b := range r.Buffers {
		table.addBuffer(b.Device+" "+b.Object+" "+b.Kind, b)
	}
	return table
}

func TestEveryProvider(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap")
		confirm := func(l *lab, r *jsonReport) testimony {
			w := l.testimony()
			w.confirm(l.t, r)
			w.confirmHeapIsNamed(l.t, r)
			w.confirmMapsAreNamed(l.t, r)
			return w
		}
		underRun, _ := l.trace("", witnessed+inTurn(everyProvider(t, "")...))
		confirm(l, underRun)

		l.sub("attach", func(t *testing.T, l *lab) {
			var laps []guestJob
			var pids []int
			for _, command := range everyProvider(t, "-w") {
				lap := l.start(witnessed + command)
				lap.await("ready")
				laps, pids = append(laps, lap), append(pids, lap.pid())
			}
			listed, result := l.list("--fail-on cold-buffer", pids...)
			if result.Status != 3 {
				t.Errorf("ls of cold queues: want status 3, got %d: %s", result.Status, result.Stderr)
			}
			tr := l.attach("", pids...)
			for _, lap := range laps {
				lap.Input("\n")
			}
			r, _ := tr.finish()
			w := confirm(l, r)
			sameAs(t, "faults under attach, against run", datapathByKind(underRun), datapathByKind(r))
			confirmPrediction(t, listed, w)
		})

		l.sub("stopped", func(t *testing.T, l *lab) {
			commands := slices.Concat([]string{"echo shell $$ waits", "read line"}, everyProvider(t, ""))
			tr := l.startTrace("", witnessed+inTurn(commands...))
			shell := strings.Fields(tr.await("waits").Stdout)[1]
			tr.Signal(syscall.SIGSTOP)
			l.awaitState(fmt.Sprint(tr.pid()), "T")
			tr.Input("\n")
			l.awaitState(shell, "Z")
			tr.Signal(syscall.SIGCONT)
			r, _ := tr.finish()
			confirm(l, r)
			sameAs(t, "faults with qtrace stopped, against running", datapathByKind(underRun), datapathByKind(r))
		})
	})
}

// awaitState waits until a process is in a state of /proc/PID/stat.
func (l *lab) awaitState(pid, state string) {
	l.t.Helper()
	l.run("while read -r _ _ state _ </proc/" + pid + "/stat || exit; [ $state != " + state + " ]; do sleep 0.3; done")
}

// confirmPrediction checks that the pages which ls called cold are those that a
// full lap then faulted on, and that each such ring had a finding.
func confirmPrediction(t *testing.T, listed *jsonReport, w testimony) {
	t.Helper()
	listed.requireComplete(t)
	kinds := []string{"sq", "sge", "rq", "srq", "index"}
	want, got := map[string]int{}, map[string]int{}
	for _, ring := range w.rings {
		if slices.Contains(kinds, ring.Kind) {
			want[ring.String()] = 0
		}
	}
	for _, f := range w.faults {
		if f.ring != nil && slices.Contains(kinds, f.ring.Kind) {
			want[f.ring.String()]++
		}
	}
	for _, b := range listed.ofKind(kinds...) {
		got[b.ring().String()] = b.Residency.Cold
	}
	sameAs(t, "cold pages against the first lap's faults", want, got)
}

func TestVerbFamiliesAndColdArguments(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap", "shapes")
		var commands []string
		for _, version := range []string{"44", "64.0"} {
			for _, command := range []string{
				"lap -d 2048 -i " + strings.Join(standinDevices, " "),
				"lap -d 2048 -x -s 4 hns_0 mlx5_0",
				"lap -d 2048 -x -i hns_0 mlx5_0",
				"shapes cold-completions rxe0",
			} {
				commands = append(commands, rdmaCore(t, version)+command)
			}
		}
		r, w := l.confirmed("", inTurn(commands...))
		// Each extended CQ reads one cold page, and 512 completions fill six.
		if want := 2 * (4 + 6); w.perVerb["poll_cq"] < want {
			t.Errorf("the workloads took %d faults in poll_cq, want %d", w.perVerb["poll_cq"], want)
		}
		for _, site := range []string{"poll_into_cold_array", "poll_once", "fill_send_queue"} {
			if !slices.ContainsFunc(r.ofRule("datapath-fault"), func(f jsonFinding) bool { return strings.Contains(f.Message, site) }) {
				t.Errorf("no finding names %s: %+v", site, r.Findings)
			}
		}
	})
}

func TestManyQueuesAndContexts(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap")
		const rounds = 3
		r, w := l.confirmed("", inTurn(
			"lap -d 1024 -q 3 -s 4 hns_0 erdma_0 hns_0 mlx5_0 mthca0 mlx5_0",
			rdmaCore(t, "63.1")+fmt.Sprintf("lap -n %d hns_0 erdma_0", rounds)))
		w.confirmMapsAreNamed(t, r)

		// Each round's queue is a buffer of its own, though most get the same address and number.
		last, addresses := r.Processes[len(r.Processes)-1].PID, map[string]bool{}
		var faults []int
		for _, b := range r.ofKind("sq") {
			if b.PID == last && b.Device == "hns_0" {
				faults, addresses[b.Address] = append(faults, b.Faults.Datapath), true
			}
		}
		each := map[guest.Series]int{guest.Linux612: 128}[l.Kernel.Series]
		sameAs(t, "faults of each round's SQ", slices.Repeat([]int{each}, rounds), faults)
		if len(addresses) == rounds {
			t.Errorf("no queue came back at the same address: %v", addresses)
		}
	})
}

func TestWithTransparentHugePages(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap")
		l.set("/sys/kernel/mm/transparent_hugepage/enabled", "always")
		l.set("/sys/kernel/mm/transparent_hugepage/defrag", "always") // earlier tests have fragmented the memory
		const deep = "lap -d 16384 -s 16 hns_0"
		r, _ := l.confirmed("", inTurn("lap -q 4 "+strings.Join(standinDevices, " "), deep, rdmaCore(t, "64.0")+deep))
		if !strings.Contains(string(r.raw), `"thp": "always"`) {
			t.Error("the report does not say that huge pages are on")
		}

		if !slices.ContainsFunc(r.ofKind("sge"), func(b jsonBuffer) bool {
			f := b.Faults
			return f.Populate+f.Pin+f.Setup+f.Datapath < int(b.Bytes/4096)
		}) {
			t.Error("every ring took a fault per page, so none had a huge page")
		}
	})
}
