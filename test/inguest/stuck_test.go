package inguest

import (
	"testing"
	"time"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

func TestAThreadThatHangsInAVerbIsStuck(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Workloads("stuck")
		r, _ := g.Trace("", "stuck verb")
		var got struct {
			Worst    time.Duration `json:"worst_stall_ns"`
			Findings []struct {
				Rule, Verb string
				CallSite   string `json:"call_site"`
			}
		}
		r.Decode(&got)
		var stuck []string
		for _, f := range got.Findings {
			if f.Rule == "stuck-fault" {
				stuck = append(stuck, f.Verb+" from "+f.CallSite)
			}
		}
		if len(stuck) != 1 || stuck[0] != "poll_cq from progress" || got.Worst < 3*time.Second {
			t.Errorf("stuck in %q, and the worst stall is %v; the monitor waited for 3 s", stuck, got.Worst)
		}
	})
}
