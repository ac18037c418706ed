package onhost

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

// ringTrace is a recorded run of ringwriter.
type ringTrace struct {
	recording, json string // paths
	report          *harness.Report
	faults          int // on the ring, by the workload's own count
}

func traceRingwriter(t *testing.T, args ...string) ringTrace {
	t.Helper()
	need.Root(t)
	dir := t.TempDir()
	r := ringTrace{recording: filepath.Join(dir, "ring.qt"), json: filepath.Join(dir, "ring.json")}
	stdout, _ := harness.Run(t, 0, harness.Qtrace(t), append([]string{
		"run", "--record", r.recording, "--format", "json", "-o", r.json, "--", harness.Workload(t, "ringwriter"),
	}, args...)...)
	_, err := fmt.Sscanf(stdout, "faults %d", &r.faults)
	harness.Must(t, err)
	live, err := os.ReadFile(r.json)
	harness.Must(t, err)
	harness.RequireSameReplay(t, r.recording, live, "")
	r.report = harness.ParseReport(t, live)
	r.report.RequireComplete(t)
	return r
}

// startRingwriter returns a workload whose queue exists and has not been written to.
func startRingwriter(t testing.TB, args ...string) *harness.Program {
	t.Helper()
	d := harness.Start(t, harness.Workload(t, "ringwriter"), append([]string{"-i", "-p", "256"}, args...)...)
	d.Await("ready")
	return d
}

// writePages makes ringwriter take one fault on each of so many pages.
func writePages(d *harness.Program, pages int) {
	d.T.Helper()
	_, err := fmt.Fprintln(d.Input, pages)
	harness.Must(d.T, err)
	if faults := d.Await(`faults (\d+)\n`); faults != strconv.Itoa(pages) {
		d.T.Fatalf("the workload took %s faults on %d pages", faults, pages)
	}
}
