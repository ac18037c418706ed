package inguest

import (
	"fmt"
	"slices"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// forkProtectionNeeded is what a report from the guest must say.
func forkProtectionNeeded(g *harness.Guest) string {
	if g.Kernel.Series == guest.Linux510 {
		return "yes"
	}
	return "no"
}

// The witness is the data that arrives. Of these kernels, only Linux 5.10 sends stale bytes, from hugetlb.
func TestForkUnprotectedAgreesWithTheBytesThatArrive(t *testing.T) {
	harness.OnOldestAndNewest(t, func(t *testing.T, g *harness.Guest) {
		g.DefaultHooks = g.Kernel.Series == guest.Linux510
		g.Workloads("forkcow")
		g.Set(hugePagesFile, "3")
		var routes []staleRoute
		for _, memory := range []string{"anon", "file", "readonly", "hugetlb", "hugetlb-dontfork"} {
			routes = append(routes, staleRoute{command: "forkcow " + memory})
		}
		r, result := g.Trace("", harness.Sequence(apart(g, routes)...))
		r.RequireComplete(t)
		accounts := linesOf(result.Stdout, "forkcow ")
		if len(accounts) != len(routes) {
			t.Fatal(result)
		}
		for _, account := range accounts {
			var memory string
			var pid, stale int
			_, err := fmt.Sscanf(account, "forkcow %s %d %d", &memory, &pid, &stale)
			harness.Must(t, err)
			harness.Equal(t, "stale bytes from "+memory, g.Kernel.Series == guest.Linux510 && memory == "hugetlb", stale > 0)
			for _, rule := range []string{"fork-unprotected", "stale-pin"} {
				found := slices.DeleteFunc(r.OfRule(rule), func(f harness.Finding) bool { return f.PID != pid })
				if len(found) != min(stale, 1) || rule == "fork-unprotected" && stale > 0 && found[0].CallSite != "start_helper" {
					t.Errorf("%s sent %d stale bytes, and has these findings of %s: %+v", memory, stale, rule, found)
				}
			}
		}
		harness.Equal(t, "the need for fork protection", forkProtectionNeeded(g), r.ForkProtection.Needed)
	})
}
