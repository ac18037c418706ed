package harness

import (
	"fmt"
	"strings"
	"testing"
)

// CheckCauses checks the rings of workloads/causes.c against its output.
func CheckCauses(t *testing.T, r *Report, output string) {
	t.Helper()
	type counts struct {
		Populate int
		Causes   map[string]int
	}
	want, got := map[string]counts{}, map[string]counts{}
	for line := range strings.Lines(output) {
		var name string
		var faults, populated int
		_, err := fmt.Sscan(line, &name, &faults, &populated)
		Must(t, err)
		if want[name] = (counts{populated, nil}); faults > 0 {
			want[name] = counts{populated, map[string]int{name: faults}}
		}
	}
	for _, b := range r.Buffers {
		got[b.Name] = counts{b.Faults.Populate, b.Causes}
	}
	Equal(t, "causes and populated pages", want, got)
}

// CheckSwarm checks each child's faults against the count that its parent got from wait4.
func CheckSwarm(t *testing.T, r *Report, output string) {
	t.Helper()
	want, got := map[int]int{}, map[int]int{}
	for line := range strings.Lines(output) {
		var pid, faults int
		if _, err := fmt.Sscanf(line, "child %d took %d", &pid, &faults); err == nil {
			want[pid] = faults
		}
	}
	for _, p := range r.Processes {
		if _, ok := want[p.PID]; ok {
			got[p.PID] = p.Faults
		}
	}
	if len(want) == 0 {
		t.Errorf("swarm had no children:\n%s", output)
	}
	Equal(t, "faults of the children", want, got)
}

// CheckUring requires that each madvise request counts as lost, and no request of another type does.
func CheckUring(m Machine, hooks string) {
	m.T.Helper()
	m.Run(RunToReport + "--hooks " + hooks + " -- sh -c 'uring 0 && uring 5'")
	if r := m.Report(ReportFile); r.Complete || r.Lost != 5 || r.LostFaults != 0 || !Mentions(r.Incomplete, "io_uring") {
		m.T.Errorf("by %s, %d events are lost, want 5; reasons: %q", hooks, r.Lost, r.Incomplete)
	}
}
