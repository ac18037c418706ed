package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// hnsRingBytes are the rings of `lap` that hns pins without write access.
var hnsRingBytes = map[string]int{"sq": 512 << 10, "rq": 128 << 10, "srq": 128 << 10, "index": 32 << 10}

const ringGate = "--kind sq,sge,rq,srq,index --fail-on datapath-fault"

// traceHNS checks every phase of every ring for one rdma-core, and returns the path of the report.
func traceHNS(l *lab, library string, populated bool, pageBytes int) string {
	t := l.t
	t.Helper()
	r, w := l.confirmed("", library+"lap")
	if !populated || l.Kernel.Arch == guest.AMD64 { // Debian's newer build for arm64 does touch its arrays
		w.confirmHeapIsNamed(t, r)
	}
	w.confirmMapsAreNamed(t, r)

	status := 3
	if populated || l.Kernel.Series == guest.Linux61 {
		status = 0
	}
	printed(t, status, qtraceBinary(t), append([]string{"report", filepath.Join(l.dir, recordingFile)}, strings.Fields(ringGate)...)...)
	for kind, bytes := range hnsRingBytes {
		var want jsonBuffer
		switch pages := bytes / pageBytes; {
		case populated:
			want.Faults.Populate = pages
		case l.Kernel.Series == guest.Linux61:
			want.Faults.Pin = pages
		default: // the pin maps the zero page and then unshares it
			want.Faults.Pin, want.Faults.Datapath = 2*pages, pages
			want.Causes = map[string]int{"write-protect": pages}
		}
		got := r.ofKind(kind)
		if len(got) != 1 || !got[0].Pinned || got[0].Live {
			t.Fatalf("want one pinned %s that is gone, got %+v", kind, got)
		}
		sameAs(t, "faults of the "+kind, want.Faults, got[0].Faults)
		sameAs(t, "causes on the "+kind, want.Causes, got[0].Causes)
	}
	confirmProvider(t, r, l.Root, "libhns")
	path := filepath.Join(t.TempDir(), reportFile)
	must(t, os.WriteFile(path, r.raw, 0o644))
	return path
}

// confirmProvider checks the path and build ID of a provider against readelf.
func confirmProvider(t *testing.T, r *jsonReport, root, name string) {
	t.Helper()
	var report struct {
		Libraries []struct {
			Path    string
			BuildID string `json:"build_id"`
		}
	}
	must(t, json.Unmarshal(r.raw, &report))
	for _, library := range report.Libraries {
		if strings.HasPrefix(filepath.Base(library.Path), name) {
			notes, _ := printed(t, 0, need.Program(t, "readelf"), "--notes", filepath.Join(root, library.Path))
			_, id, _ := strings.Cut(notes, "Build ID: ")
			id, _, _ = strings.Cut(id, "\n")
			if id == "" && strings.HasPrefix(library.BuildID, "code-") {
				return
			}
			sameAs(t, "build ID of "+library.Path, id, library.BuildID)
			return
		}
	}
	t.Errorf("%s is not among the libraries %v", name, report.Libraries)
}

type jsonComparison struct {
	Warnings []string
	Kinds    []struct {
		Kind          string
		Before, After struct {
			Faults struct{ Datapath, Populate int }
		}
		Moved int
	}
	Remaining []jsonFinding
}

func compareReports(t *testing.T, status int, before, after string) (c jsonComparison) {
	t.Helper()
	out, _ := printed(t, status, qtraceBinary(t), "diff", "--format", "json", "--fail-on", "regression", before, after)
	must(t, json.Unmarshal([]byte(out), &c))
	return c
}

// confirmRingsMoved checks the comparison of hns before and after MAP_POPULATE on 6.12.
func (c jsonComparison) confirmRingsMoved(t *testing.T, pageBytes int, remaining ...string) {
	t.Helper()
	want, moved := map[string]int{}, map[string]int{}
	for kind, bytes := range hnsRingBytes {
		want[kind] = bytes / pageBytes
	}
	for _, k := range c.Kinds {
		if k.Moved > 0 {
			moved[k.Kind] = k.Moved
		}
		if left := k.After.Faults.Datapath; slices.Contains(remaining, k.Kind) != (left > 0) {
			t.Errorf("%d data-path faults remain on kind %s; want them on %q alone", left, k.Kind, remaining)
		}
	}
	sameAs(t, "faults that moved to populate", want, moved)
	sameAs(t, "warnings", nil, c.Warnings)
}

func TestHNSBeforeAndAfterPopulate(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("lap")
		traceHNS(l, rdmaCore(t, "44"), false, 4096)
		before := traceHNS(l, rdmaCore(t, "63.1"), false, 4096)
		after := traceHNS(l, rdmaCore(t, "64.0"), true, 4096)
		if l.Kernel.Series == guest.Linux61 {
			return
		}

		c := compareReports(t, 0, before, after)
		c.confirmRingsMoved(t, 4096, "wrid")
		compareReports(t, 3, after, before)
		if same := compareReports(t, 0, before, before); len(same.Warnings) == 0 {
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
		l.confirmed("--fail-on datapath-fault", rdmaCore(t, "64.0")+inTurn(remedy+" lap", remedy+" lap -q 4 -n 2", "lap -m"))
	})
}

func TestHNSGate(t *testing.T) {
	l := newLab(t, guest.Config{})
	l.workloads("lap")
	for _, run := range []struct {
		version, command string
		status           int
	}{{"63.1", "lap -q 4 -s 4", 3}, {"64.0", "lap -q 4 -s 4", 0}, {"44", "true", 4}} {
		r, result := l.trace(ringGate, rdmaCore(t, run.version)+run.command)
		r.requireComplete(t)
		if result.Status != run.status {
			t.Errorf("%s with rdma-core %s: want status %d, got %s", run.command, run.version, run.status, result)
		}
	}
}
