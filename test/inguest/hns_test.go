package inguest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/test/harness"
)

const ringGate = "--kind sq,sge,rq,srq,index --fail-on datapath-fault"

// pinsForWriting says whether the kernel pins even a read-only ring with write access, after which it does not fault.
func pinsForWriting(g *harness.Guest) bool {
	return g.Kernel.Series == guest.Linux510 || g.Kernel.Series == guest.Linux61
}

// traceHNS checks every phase of every ring for one rdma-core, and returns the path of the report.
func traceHNS(g *harness.Guest, library string, populated bool, pageBytes int) string {
	t := g.T
	t.Helper()
	r, w := g.TraceWitnessed("", library+"lap")
	if !populated || g.Kernel.Arch == guest.AMD64 { // Debian's newer build for arm64 does touch its arrays
		w.CheckHeapIsNamed(t, r)
	}
	w.CheckMapsAreNamed(t, r)

	status := 3
	if populated || pinsForWriting(g) {
		status = 0
	}
	harness.Run(t, status, harness.Qtrace(t), append([]string{"report", filepath.Join(g.Dir, harness.RecordingFile)}, strings.Fields(ringGate)...)...)
	for kind, bytes := range harness.HNSRingBytes {
		var want harness.Buffer
		switch pages := bytes / pageBytes; {
		case populated:
			want.Faults.Populate = pages
		case pinsForWriting(g):
			want.Faults.Pin = pages
		default: // the pin maps the zero page and then unshares it
			want.Faults.Pin, want.Faults.Datapath = 2*pages, pages
			want.Causes = map[string]int{"write-protect": pages}
		}
		got := r.OfKind(kind)
		if len(got) != 1 || !got[0].Pinned || got[0].Live {
			t.Fatalf("want one pinned %s that is gone, got %+v", kind, got)
		}
		harness.Equal(t, "faults of the "+kind, want.Faults, got[0].Faults)
		harness.Equal(t, "causes on the "+kind, want.Causes, got[0].Causes)
	}
	checkProvider(t, r, g.Root, "libhns")
	path := filepath.Join(t.TempDir(), harness.ReportFile)
	harness.Must(t, os.WriteFile(path, r.Raw, 0o644))
	return path
}

// checkProvider checks the path and build ID of a provider against readelf.
func checkProvider(t *testing.T, r *harness.Report, root, name string) {
	t.Helper()
	var report struct {
		Libraries []struct {
			Path    string
			BuildID string `json:"build_id"`
		}
	}
	harness.Must(t, json.Unmarshal(r.Raw, &report))
	for _, library := range report.Libraries {
		if strings.HasPrefix(filepath.Base(library.Path), name) {
			notes, _ := harness.Run(t, 0, need.Program(t, "readelf"), "--notes", filepath.Join(root, library.Path))
			_, id, _ := strings.Cut(notes, "Build ID: ")
			id, _, _ = strings.Cut(id, "\n")
			if id == "" && strings.HasPrefix(library.BuildID, "code-") {
				return
			}
			harness.Equal(t, "build ID of "+library.Path, id, library.BuildID)
			return
		}
	}
	t.Errorf("%s is not among the libraries %v", name, report.Libraries)
}

func TestHNSBeforeAndAfterPopulate(t *testing.T) {
	harness.OnEveryKernel(t, func(t *testing.T, g *harness.Guest) {
		g.Workloads("lap")
		traceHNS(g, harness.RDMACore(t, "44"), false, 4096)
		before := traceHNS(g, harness.RDMACore(t, "63.1"), false, 4096)
		after := traceHNS(g, harness.RDMACore(t, "64.0"), true, 4096)
		if pinsForWriting(g) {
			return
		}

		c := harness.CompareReports(t, 0, before, after)
		c.CheckRingsMoved(t, 4096, "wrid")
		harness.CompareReports(t, 3, after, before)
		if same := harness.CompareReports(t, 0, before, before); len(same.Warnings) == 0 {
			t.Error("comparing a provider with itself gives no warning")
		}

		if len(c.Remaining) == 0 {
			t.Fatal("no finding remains")
		}
		fix := c.Remaining[0].Fix
		remedy := regexp.MustCompile(`MALLOC_PERTURB_=\d+`).FindString(fix)
		if remedy == "" || !strings.Contains(fix, "calloc") {
			t.Fatalf("the fix gives no reason or no remedy: %s", fix)
		}
		// The gate is on all memory, and the witness confirms that it saw every fault.
		g.TraceWitnessed("--fail-on datapath-fault", harness.RDMACore(t, "64.0")+harness.Sequence(remedy+" lap", remedy+" lap -q 4 -n 2", "lap -m"))
	})
}

func TestHNSGate(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("lap")
	for _, run := range []struct {
		version, command string
		status           int
	}{{"63.1", "lap -q 4 -s 4", 3}, {"64.0", "lap -q 4 -s 4", 0}, {"44", "true", 4}} {
		r, result := g.Trace(ringGate, harness.RDMACore(t, run.version)+run.command)
		r.RequireComplete(t)
		if result.Status != run.status {
			t.Errorf("%s with rdma-core %s: want status %d, got %s", run.command, run.version, run.status, result)
		}
	}
}
