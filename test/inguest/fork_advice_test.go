package inguest

import (
	"fmt"
	"strings"
	"testing"

	"qtrace/test/harness"
)

func TestForkAdviceOnPinnedMemory(t *testing.T) {
	const copied = `^fork-stall: .* copied 20 MiB .* RDMAV_FORK_SAFE=1`
	variants := map[string]struct {
		prefix   string
		result   int
		findings []string
	}{
		"wiped":        {},
		"wiped-wait":   {},
		"wiped-moved":  {},
		"kept":         {"", 20 << 20, []string{copied}},
		"remapped":     {"", 20 << 20, []string{copied}},
		"huge-segment": {forkSafe, 1, []string{`^madvise-failed: .* in huge_segment .* cuts a 2 MiB huge page.* RDMAV_HUGEPAGES_SAFE=1`}},
		"counted":      {forkSafe, 0, nil},
		"short":        {forkSafe, 11, []string{`^child-crash: `, `^dontfork-leak: 24 KiB .* DOFORK of 8 KiB .* in short_dofork.* ibv_dofork_range`}},
	}
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("forkpins")
	g.Set(hugePagesFile, "2")

	// One process has its advice from before the trace, and the shell starts the others during it.
	script := "forkpins wiped-wait"
	for name, v := range variants {
		if name != "wiped-wait" {
			// Findings of programs with one name would be folded into one.
			script = fmt.Sprintf("ln -s $(command -v forkpins) %s && %s && %s./%[1]s %[1]s", name, script, v.prefix)
		}
	}
	job := g.Start(script + " && true")
	job.Await("ready")
	tr := g.Attach("", job.PID(), int(harness.ParseNumber(t, strings.TrimSpace(g.Run("pidof forkpins").Stdout))))
	job.Input("\n")
	out := job.Wait().Stdout
	r, _ := tr.Finish()
	r.RequireComplete(t)

	harness.Equal(t, "variants that ran", len(variants), strings.Count(out, "forkpins "))
	for line := range strings.Lines(strings.TrimPrefix(out, "ready\n")) {
		var name string
		var pid, result int
		_, err := fmt.Sscanf(line, "forkpins %s %d %d", &name, &pid, &result)
		harness.Must(t, err)
		want, found := variants[name], findingsOf(r, pid)
		harness.Equal(t, "result of "+name, want.result, result)
		if r.Process(pid).PID != pid || len(found) != len(want.findings) {
			t.Errorf("%s: traced as %+v, with the findings %+v", name, r.Process(pid), found)
			continue
		}
		for i, f := range found {
			if err := harness.Match(f.Rule+": "+f.Message+"; "+f.Fix, want.findings[i]); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
