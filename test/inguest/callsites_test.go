package inguest

import (
	"path/filepath"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
	"qtrace/test/harness"
)

// checkCallSites checks that every data-path fault on a kind of buffer has the given site.
func checkCallSites(t *testing.T, r *harness.Report, sites map[string]string) {
	t.Helper()
	for _, b := range r.Buffers {
		if site, ok := sites[b.Kind]; ok && b.Faults.Datapath > 0 {
			harness.Equal(t, "call sites of "+b.Ring().String(), map[string]int{site: b.Faults.Datapath}, b.Sites())
		}
	}
}

// TestCallSites needs 6.12, on which the rings fault.
func TestCallSites(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("lap", "cxxcaller", "gocaller")
	stripped := filepath.Join(t.TempDir(), "stripped")
	harness.Run(t, 0, need.Program(t, "strip"), "-o", stripped, harness.Workload(t, "lap"))
	g.Install(stripped)

	r, _ := g.TraceWitnessed("", harness.Sequence("lap -i", "cxxcaller", "gocaller", "stripped"))
	comms := map[int]string{}
	for _, p := range r.Processes {
		comms[p.PID] = p.Comm
	}
	got := map[string]map[string]int{}
	for _, b := range r.OfKind("sq", "rq", "srq", "index", "devx") {
		if b.Faults.Datapath == 0 {
			continue
		}
		sites := map[string]int{}
		for site, faults := range b.Sites() {
			// In this program a file offset is also the address that addr2line wants.
			if offset, ok := strings.CutPrefix(site, "stripped+"); ok {
				frames, _ := harness.Run(t, 0, need.Program(t, "addr2line"), "-f", "-i", "-e", harness.Workload(t, "lap"), offset)
				lines := strings.Split(strings.TrimSpace(frames), "\n")
				site = "stripped " + lines[len(lines)-2]
			}
			sites[site] += faults
		}
		got[comms[b.PID]+" "+b.Kind] = sites
	}
	harness.Equal(t, "call sites", map[string]map[string]int{
		"lap sq":         {"fill_send_queue": 128},
		"lap rq":         {"fill_receive_queue": 32},
		"lap srq":        {"fill_shared_queue": 32},
		"lap index":      {"fill_shared_queue": 8},
		"stripped sq":    {"stripped fill_send_queue": 128},
		"stripped rq":    {"stripped fill_receive_queue": 32},
		"stripped srq":   {"stripped fill_shared_queue": 32},
		"stripped index": {"stripped fill_shared_queue": 8},
		"cxxcaller sq":   {"transport::Sender<8192>::flush": 128},
		"gocaller sq":    {"post_sends": 128},
		"gocaller devx":  {"main.writeEntries": 64},
	}, got)
}
