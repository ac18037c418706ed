package inguest

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// clusterGuest is a guest that no other test has, since a cluster changes much. By a busy host's
// clock, its daemons would spend the emulator's time on their timers and miss their deadlines.
func clusterGuest(name string) guest.Config {
	return guest.Config{KernelArgs: "hostname=" + name, CountedTime: true, CPUs: 1}
}

// startCluster runs a script of testdata until the test ends.
func startCluster(g *harness.Guest, variables, script, args string) harness.GuestJob {
	g.T.Helper()
	path, err := filepath.Abs("inguest/testdata/" + script)
	harness.Must(g.T, err)
	g.T.Cleanup(func() {
		if g.T.Failed() {
			g.T.Log(g.Try("tail -n 25 *.log /var/log/pods/*/*/*.log | cut -c -400").Stdout)
		}
	})
	return g.Start(variables + " exec bash " + guest.Quote(path) + " " + args)
}

func TestWideSlurm(t *testing.T) {
	g := harness.NewGuest(t, clusterGuest("slurm"))
	g.Workloads("lap")
	packages, err := guest.Slurm()
	harness.Must(t, err)
	startCluster(g, "", "slurm.sh", guest.Quote(packages)).Await("the node is idle")
	const slurm = "/run/slurm/in "

	g.Sub("four ranks, of which one has the cold rdma-core", func(t *testing.T, g *harness.Guest) {
		rank := fmt.Sprintf(`if [ $SLURM_PROCID = 2 ]; then export %s; else export %s; fi
			exec qtrace run --hooks tracepoint --record rank%%r.qt -o /dev/null -- lap hns_0 >lap$SLURM_PROCID.txt`, harness.RDMACore(t, "63.1"), harness.RDMACore(t, "64.0"))
		g.Run(slurm + "srun -n4 sh -c " + guest.Quote(rank))
		merged := harness.ParseReport(t, []byte(harness.Replay(t, g.Dir, "--format", "json", "--job", "1.0")))
		var got struct {
			Ranks []struct {
				Rank, Datapath int
				StandsOut      string `json:"stands_out"`
			}
		}
		if merged.Decode(&got); len(got.Ranks) != 4 || !merged.Complete {
			t.Fatalf("ranks %v, incomplete because %q", got.Ranks, merged.Incomplete)
		}
		var sum int
		for i, rank := range got.Ranks {
			want := printedFaults(t, string(g.Read(fmt.Sprintf("lap%d.txt", i))))
			if sum += want; rank.Rank != i || rank.Datapath != want || (i == 2) != harness.Mentions([]string{rank.StandsOut}, "data-path faults") {
				t.Errorf("rank %d counted %d faults, and the report has %+v", i, want, rank)
			}
		}
		harness.Equal(t, "workloads", 1, len(faultsByWorkload(merged)))
		text := harness.Replay(t, g.Dir)
		harness.Must(t, harness.Match(text, `rank 2\b.* stands? out`, `^outlier +rank 2 on lab: `, `^in +job 1\.0$`))
		t.Logf("%d faults:\n%s", sum, text)
	})

	g.Sub("a step that starts during the trace", func(t *testing.T, g *harness.Guest) {
		tr := g.Attach("--hooks tracepoint --job 2.0")
		step := g.Start(slurm + "srun --unbuffered lap -W -w hns_0")
		step.Await("started")
		recording := filepath.Join(g.Dir, harness.RecordingFile)
		harness.AwaitRecorded(t, recording, `"name":"lap".*"job":"2"`)
		step.Input("\n")
		step.Await("ready")
		listed := g.Run("qtrace ls --job 2").Stdout
		harness.Must(t, harness.Match(listed, `^lap \d+ in job 2\.0: `))
		screen := g.Run("qtrace top --job 2 --hooks tracepoint --duration 1s").Stdout
		harness.Must(t, harness.Match(screen, `^lap \d+ .*\n  in job 2\.0$`))
		t.Log(listed, screen)
		step.Input("\n")
		want := printedFaults(t, step.Wait().Stdout)
		tr.Signal(syscall.SIGINT)
		r, _ := tr.Finish()
		var verbs int
		for _, faults := range r.Verbs {
			verbs += faults
		}
		if _, named := faultsByWorkload(r)[workload{Job: "2", Step: "0"}]; !named || verbs != want || want == 0 || !r.Complete {
			t.Errorf("lap counted %d faults, and the report %d in %v; incomplete because %q", want, verbs, faultsByWorkload(r), r.Incomplete)
		}
	})

	g.Sub("a task of an array is warmed", func(t *testing.T, g *harness.Guest) {
		g.Run("mkfifo /run/go; " + slurm + "sbatch --array=7 -o lap.txt --wrap 'exec lap -w hns_0 <>/run/go'")
		awaitFile := func(pattern string) (text string) {
			harness.Eventually(t, func() error { text = g.Try("cat lap.txt").Stdout; return harness.Match(text, pattern) })
			return text
		}
		awaitFile("ready")
		harness.Must(t, harness.Match(g.Expect(4, "qtrace warm --job 3_8").Stdout, "no process was found in job 3_8"))
		harness.Must(t, harness.Match(g.Run("qtrace warm --job 3_7").Stdout, `^in +job 3\.batch \(3_7\)$`))
		g.Run("echo >/run/go")
		harness.Equal(t, "faults after warming", 0, printedFaults(t, awaitFile("poll_cq")))
	})
}
