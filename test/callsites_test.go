package test

import (
	"path/filepath"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/guest"
)

// confirmCallSites checks that every data-path fault on a kind of buffer has the given site.
func confirmCallSites(t *testing.T, r *jsonReport, sites map[string]string) {
	t.Helper()
	for _, b := range r.Buffers {
		if site, ok := sites[b.Kind]; ok && b.Faults.Datapath > 0 {
			sameAs(t, "call sites of "+b.ring().String(), map[string]int{site: b.Faults.Datapath}, b.sites())
		}
	}
}

func (b jsonBuffer) sites() map[string]int {
	sites := map[string]int{}
	for _, s := range b.CallSites {
		sites[s.Site] += s.Faults
	}
	return sites
}

// TestCallSites needs 6.12, on which the rings fault.
func TestCallSites(t *testing.T) {
	l := newLab(t, guest.Config{})
	l.workloads("lap", "cxxcaller", "gocaller")
	stripped := filepath.Join(t.TempDir(), "stripped")
	printed(t, 0, need.Program(t, "strip"), "-o", stripped, workload(t, "lap"))
	l.install(stripped)

	r, _ := l.confirmed("", inTurn("lap -i", "cxxcaller", "gocaller", "stripped"))
	comms := map[int]string{}
	for _, p := range r.Processes {
		comms[p.PID] = p.Comm
	}
	got := map[string]map[string]int{}
	for _, b := range r.ofKind("sq", "rq", "srq", "index", "devx") {
		if b.Faults.Datapath == 0 {
			continue
		}
		sites := map[string]int{}
		for site, faults := range b.sites() {
			// In this program a file offset is also the address that addr2line wants.
			if offset, ok := strings.CutPrefix(site, "stripped+"); ok {
				frames, _ := printed(t, 0, need.Program(t, "addr2line"), "-f", "-i", "-e", workload(t, "lap"), offset)
				lines := strings.Split(strings.TrimSpace(frames), "\n")
				site = "stripped " + lines[len(lines)-2]
			}
			sites[site] += faults
		}
		got[comms[b.PID]+" "+b.Kind] = sites
	}
	sameAs(t, "call sites", map[string]map[string]int{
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
