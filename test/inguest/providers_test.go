package inguest

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

var standinDevices = []string{"hns_0", "erdma_0", "mlx5_0", "mthca0"}

// everyProvider returns a lap on each stand-in device with the oldest and the newest rdma-core.
func everyProvider(t *testing.T, options string) (commands []string) {
	t.Helper()
	for _, version := range []string{"44", "64.0"} {
		for _, device := range standinDevices {
			commands = append(commands, harness.RDMACore(t, version)+"lap "+options+" "+device)
		}
	}
	return commands
}

// datapathByKind leaves out what differs from run to run: processes, numbers and addresses.
func datapathByKind(r *harness.Report) harness.FaultTable {
	table := harness.FaultTable{}
	for _, b := range r.Buffers {
		table.AddBuffer(b.Device+" "+b.Object+" "+b.Kind, b)
	}
	return table
}

func TestEveryProvider(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) {
		g.Workloads("lap")
		confirm := func(g *harness.Guest, r *harness.Report) harness.Witness {
			w := g.ReadWitness()
			w.Check(g.T, r)
			w.CheckHeapIsNamed(g.T, r)
			w.CheckMapsAreNamed(g.T, r)
			return w
		}
		underRun, _ := g.Trace("", harness.Witnessed+harness.Sequence(everyProvider(t, "")...))
		confirm(g, underRun)

		g.Sub("attach", func(t *testing.T, g *harness.Guest) {
			var laps []harness.GuestJob
			var pids []int
			for _, command := range everyProvider(t, "-w") {
				lap := g.Start(harness.Witnessed + command)
				lap.Await("ready")
				laps, pids = append(laps, lap), append(pids, lap.PID())
			}
			listed, result := g.List("--fail-on cold-buffer", pids...)
			if result.Status != 3 {
				t.Errorf("ls of cold queues: want status 3, got %d: %s", result.Status, result.Stderr)
			}
			tr := g.Attach("", pids...)
			for _, lap := range laps {
				lap.Input("\n")
			}
			r, _ := tr.Finish()
			w := confirm(g, r)
			harness.Equal(t, "faults under attach, against run", datapathByKind(underRun), datapathByKind(r))
			checkPrediction(t, listed, w)
		})

		g.Sub("stopped", func(t *testing.T, g *harness.Guest) {
			commands := slices.Concat([]string{"echo shell $$ waits", "read line"}, everyProvider(t, ""))
			tr := g.StartTrace("", harness.Witnessed+harness.Sequence(commands...))
			shell := strings.Fields(tr.Await("waits").Stdout)[1]
			tr.Signal(syscall.SIGSTOP)
			awaitState(g, fmt.Sprint(tr.PID()), "T")
			tr.Input("\n")
			awaitState(g, shell, "Z")
			tr.Signal(syscall.SIGCONT)
			r, _ := tr.Finish()
			confirm(g, r)
			harness.Equal(t, "faults with qtrace stopped, against running", datapathByKind(underRun), datapathByKind(r))
		})
	})
}

// awaitState waits until a process is in a state of /proc/PID/stat.
func awaitState(g *harness.Guest, pid, state string) {
	g.T.Helper()
	g.Run("while read -r _ _ state _ </proc/" + pid + "/stat || exit; [ $state != " + state + " ]; do sleep 0.3; done")
}

// checkPrediction checks that the pages which ls called cold are those that a
// full lap then faulted on, and that each such ring had a finding.
func checkPrediction(t *testing.T, listed *harness.Report, w harness.Witness) {
	t.Helper()
	listed.RequireComplete(t)
	kinds := []string{"sq", "sge", "rq", "srq", "index"}
	want, got := map[string]int{}, map[string]int{}
	for _, ring := range w.Rings {
		if slices.Contains(kinds, ring.Kind) {
			want[ring.String()] = 0
		}
	}
	for _, f := range w.Faults {
		if f.Ring != nil && slices.Contains(kinds, f.Ring.Kind) {
			want[f.Ring.String()]++
		}
	}
	for _, b := range listed.OfKind(kinds...) {
		got[b.Ring().String()] = b.Residency.Cold
	}
	harness.Equal(t, "cold pages against the first lap's faults", want, got)
}

func TestVerbFamiliesAndColdArguments(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) {
		g.Workloads("lap", "shapes")
		var commands []string
		for _, version := range []string{"44", "64.0"} {
			for _, command := range []string{
				"lap -d 2048 -i " + strings.Join(standinDevices, " "),
				"lap -d 2048 -x -s 4 hns_0 mlx5_0",
				"lap -d 2048 -x -i hns_0 mlx5_0",
				"shapes cold-completions rxe0",
			} {
				commands = append(commands, harness.RDMACore(t, version)+command)
			}
		}
		r, w := g.TraceWitnessed("", harness.Sequence(commands...))
		// Each extended CQ reads one cold page, and 512 completions fill six.
		if want := 2 * (4 + 6); w.PerVerb["poll_cq"] < want {
			t.Errorf("the workloads took %d faults in poll_cq, want %d", w.PerVerb["poll_cq"], want)
		}
		for _, site := range []string{"poll_into_cold_array", "poll_once", "fill_send_queue"} {
			if !slices.ContainsFunc(r.OfRule("datapath-fault"), func(f harness.Finding) bool { return strings.Contains(f.Message, site) }) {
				t.Errorf("no finding names %s: %+v", site, r.Findings)
			}
		}
	})
}

func TestManyQueuesAndContexts(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Workloads("lap")
		const rounds = 3
		r, w := g.TraceWitnessed("", harness.Sequence(
			"lap -d 1024 -q 3 -s 4 hns_0 erdma_0 hns_0 mlx5_0 mthca0 mlx5_0",
			harness.RDMACore(t, "63.1")+fmt.Sprintf("lap -n %d hns_0 erdma_0", rounds)))
		w.CheckMapsAreNamed(t, r)

		// Each round's queue is a buffer of its own, though most get the same address and number.
		last, addresses := r.Processes[len(r.Processes)-1].PID, map[string]bool{}
		var faults []int
		for _, b := range r.OfKind("sq") {
			if b.PID == last && b.Device == "hns_0" {
				faults, addresses[b.Address] = append(faults, b.Faults.Datapath), true
			}
		}
		each := map[guest.Series]int{guest.Linux612: 128, guest.LinuxNewest: 128}[g.Kernel.Series]
		harness.Equal(t, "faults of each round's SQ", slices.Repeat([]int{each}, rounds), faults)
		if len(addresses) == rounds {
			t.Errorf("no queue came back at the same address: %v", addresses)
		}
	})
}

func TestWithTransparentHugePages(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) {
		g.Workloads("lap")
		g.Set("/sys/kernel/mm/transparent_hugepage/enabled", "always")
		g.Set("/sys/kernel/mm/transparent_hugepage/defrag", "always") // earlier tests have fragmented the memory
		const deep = "lap -d 16384 -s 16 hns_0"
		r, _ := g.TraceWitnessed("", harness.Sequence("lap -q 4 "+strings.Join(standinDevices, " "), deep, harness.RDMACore(t, "64.0")+deep))
		if !strings.Contains(string(r.Raw), `"thp": "always"`) {
			t.Error("the report does not say that huge pages are on")
		}

		if !slices.ContainsFunc(r.OfKind("sge"), func(b harness.Buffer) bool {
			f := b.Faults
			return f.Populate+f.Pin+f.Setup+f.Datapath < int(b.Bytes/4096)
		}) {
			t.Error("every ring took a fault per page, so none had a huge page")
		}
	})
}
