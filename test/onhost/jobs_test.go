package onhost

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

func TestMPIJobNamesItsColdRank(t *testing.T) {
	need.Root(t)
	dir := t.TempDir()
	app := filepath.Join(dir, "app")
	harness.Run(t, 0, need.Program(t, "mpicc"), "-O2", "-DWITH_MPI", "-o", app, "workloads/ringwriter.c")
	stdout, _ := harness.Run(t, 0, need.Program(t, "mpirun"), "--allow-run-as-root", "--oversubscribe", "--tag-output", "--timeout", "120",
		"--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", "--mca", "mpi_yield_when_idle", "1", "-n", "4",
		harness.Qtrace(t), "run", "--record", filepath.Join(dir, "job.%h.%r.qt"), "--format", "json", "-o", filepath.Join(dir, "job.%r.json"),
		"--", app, "-p", "128", "-c", "2")
	harness.Must(t, harness.Match(stdout, `,0\]<stdout>: ?faults 0$`, `,1\]<stdout>: ?faults 0$`, `,2\]<stdout>: ?faults 128$`, `,3\]<stdout>: ?faults 0$`))

	host, err := os.Hostname()
	harness.Must(t, err)
	var recordings []string
	faults := 0
	for rank := range 4 {
		recordings = append(recordings, filepath.Join(dir, "job."+host+"."+strconv.Itoa(rank)+".qt"))
		live, err := os.ReadFile(filepath.Join(dir, "job."+strconv.Itoa(rank)+".json"))
		harness.Must(t, err)
		harness.RequireSameReplay(t, recordings[rank], live, "")
		faults += harness.ParseReport(t, live).Faults()
	}

	merged := harness.ParseReport(t, []byte(harness.Replay(t, append(recordings, "--format", "json")...)))
	merged.RequireComplete(t)
	if merged.Datapath("sq") != 128 || len(merged.OfKind("sq")) != 4 || merged.Faults() != faults {
		t.Errorf("want 128 of %d faults on four rings:\n%s", faults, merged.Raw)
	}
	var job struct {
		Ranks []struct {
			Rank      int
			StandsOut string `json:"stands_out"`
		}
	}
	harness.Must(t, json.Unmarshal(merged.Raw, &job))
	for _, rank := range job.Ranks {
		if (rank.StandsOut != "") != (rank.Rank == 2) {
			t.Errorf("rank %d stands out by %q", rank.Rank, rank.StandsOut)
		}
	}
	text, _ := harness.Run(t, 3, harness.Qtrace(t), "report", dir, "--fail-on", "datapath-fault")
	verdict, _, _ := strings.Cut(text, "\n\n")
	harness.Must(t, harness.Match(strings.ReplaceAll(verdict, "\n", " "), "128 faults in the data path", "rank 2 stands out"))
}
