package inguest

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"qtrace/test/harness"
)

// holderSite is what workloads/holders.c counted of one of its functions.
type holderSite struct {
	calls, held, faults int
	spent               time.Duration
}

// holder is its account of one run.
type holder struct {
	pid, pinned, resident int
	sites                 map[string]holderSite
}

func parseHolders(output string) map[string]*holder {
	byMode, latest := map[string]*holder{}, new(holder)
	for line := range strings.Lines(output) {
		var name string
		var pid int
		var site holderSite
		if n, _ := fmt.Sscanf(line, "process %d %s", &pid, &name); n == 2 {
			latest = &holder{pid: pid, sites: map[string]holderSite{}}
			byMode[name] = latest
		} else if n, _ := fmt.Sscanf(line, "site %s %d %d %d %d", &name, &site.calls, &site.held, &site.faults, &site.spent); n == 5 {
			latest.sites[name] = site
		} else {
			_, _ = fmt.Sscanf(line, "memory %d %d", &latest.pinned, &latest.resident) // most lines are others
		}
	}
	return byMode
}

// ownerEntry is an entry of "owners".
type ownerEntry struct {
	PID                              int
	Object                           string
	CallSite                         string `json:"call_site"`
	Created, Destroyed, Failed, Held int
	HeldBytes                        int           `json:"held_bytes"`
	CreateTime                       time.Duration `json:"create_ns"`
}

func ownersOf(r *harness.Report) []ownerEntry {
	var decoded struct{ Owners []ownerEntry }
	r.Decode(&decoded)
	return decoded.Owners
}

// check holds the owners of a report against the workload's own counts, its clock and VmPin.
func (h *holder) check(t *testing.T, r *harness.Report) {
	t.Helper()
	want, got, pinned := map[string][3]int{}, map[string][3]int{}, 0
	for name, site := range h.sites {
		want[name] = [3]int{site.calls, site.calls - site.held, site.held}
	}
	for _, o := range ownersOf(r) {
		if o.PID != h.pid {
			continue
		}
		pinned += o.HeldBytes
		if site, ok := h.sites[o.CallSite]; ok {
			got[o.CallSite] = [3]int{o.Created, o.Destroyed, o.Held}
			if o.CreateTime <= 0 || o.CreateTime > site.spent {
				t.Errorf("%s took %s in the kernel, and %s by its own clock", o.CallSite, o.CreateTime, site.spent)
			}
		}
	}
	harness.Equal(t, "created, destroyed and held", want, got)
	harness.Equal(t, "held bytes, against VmPin", h.pinned, pinned)
}

// sitesOf returns "RULE in SITE" for each finding.
func sitesOf(findings []harness.Finding) (sites []string) {
	for _, f := range findings {
		sites = append(sites, f.Rule+" in "+f.CallSite)
	}
	return sites
}

func findingsOn(r *harness.Report, h *holder) (findings []harness.Finding) {
	for _, f := range r.Findings {
		if f.PID == h.pid {
			findings = append(findings, f)
		}
	}
	return findings
}

func TestCostlyRegistrationsAndTheirFixes(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("holders")
	g.Set("/sys/kernel/mm/transparent_hugepage/enabled", "madvise")
	g.Set("/sys/kernel/mm/transparent_hugepage/defrag", "madvise")
	r, result := g.Trace(harness.LargeRing, harness.Sequence("holders rxe0 slow", "holders rxe0 churn", "holders rxe0 orphan", "holders rxe0 tidy"))
	r.RequireComplete(t)
	runs := parseHolders(result.Stdout)
	if result.Status != 0 || len(runs) != 4 {
		t.Fatal(result)
	}
	for _, run := range runs {
		run.check(t, r)
	}

	t.Run("register-slow", func(t *testing.T) {
		slow := runs["slow"]
		var fixes string
		for _, f := range r.Slow {
			switch {
			case f.PID != slow.pid: // a busy machine can make any cold registration slow
			case f.CallSite == "untouched":
				fixes = f.Fix
			case f.CallSite != "huge_pages":
				t.Errorf("after the fix: %s", f.Message)
			}
		}
		harness.Must(t, harness.Match(fixes, "MAP_POPULATE", "MADV_POPULATE_WRITE", "MADV_HUGEPAGE"))
		// libibverbs takes a few faults of its own.
		const few = 8
		pages := int(harness.ParseNumber(t, regexp.MustCompile(`bytes (\d+)`).FindStringSubmatch(result.Stdout)[1])) / 4096
		for site, most := range map[string]int{"map_populate": few, "populate_write": few, "written": few, "huge_pages": pages / 2} {
			if faults := slow.sites[site].faults; faults > most || slow.sites["untouched"].faults < pages {
				t.Errorf("%s took %d faults for %d pages, and untouched memory %d", site, faults, pages, slow.sites["untouched"].faults)
			}
		}
	})
	t.Run("register-churn", func(t *testing.T) {
		found := findingsOn(r, runs["churn"])
		harness.Equal(t, "findings", []string{"register-churn in per_transfer"}, sitesOf(found))
		for _, f := range found {
			harness.Must(t, harness.Match(f.Message, `same 16 KiB .* on rxe0 .*\(110 times, which took`))
		}
	})
	t.Run("pin-leak", func(t *testing.T) {
		orphan, tidy := runs["orphan"], runs["tidy"]
		if orphan.pinned-orphan.resident < 16<<20 || tidy.pinned > 1<<20 {
			t.Errorf("the kernel does not show the leak and its fix: %+v, %+v", orphan, tidy)
		}
		found := findingsOn(r, orphan)
		harness.Equal(t, "findings", []string{"pin-leak in connect_peer"}, sitesOf(found))
		for _, f := range found {
			harness.Must(t, harness.Match(f.Message, `^20 MiB stay pinned .* 19 more .* MADV_DONTNEED`))
		}
		harness.Equal(t, "findings after the fix", nil, findingsOn(r, tidy))
	})
	t.Run("text", func(t *testing.T) {
		text := harness.Replay(t, filepath.Join(g.Dir, harness.RecordingFile), "-p", strconv.Itoa(runs["orphan"].pid))
		harness.Must(t, harness.Match(text, `^connect_peer +mr +20 +0 +20 +20 MiB +20 MiB `))
	})
}

func TestListGroupsALeakAndFindsMemoryThatWasGivenUp(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("holders")
	runs := map[string]*holder{}
	for _, mode := range []string{"leak 1414", "orphan"} {
		job := g.Start("HOLD=1 exec holders rxe0 " + mode)
		t.Cleanup(func() { job.CloseInput(); job.Wait() })
		name, _, _ := strings.Cut(mode, " ")
		runs[name] = parseHolders(job.Await("holding").Stdout)[name]
	}
	r, _ := g.List("--record "+harness.RecordingFile, runs["leak"].pid, runs["orphan"].pid)
	r.RequireComplete(t)
	harness.Equal(t, "registrations in the JSON", 1414+2+20+1, len(r.OfKind("mr")))
	harness.Equal(t, "findings on the leak", nil, findingsOn(r, runs["leak"]))
	harness.Equal(t, "findings on the memory that was given up", []string{"pin-leak in "}, sitesOf(findingsOn(r, runs["orphan"])))
	for _, o := range ownersOf(r) {
		if o.PID == runs["leak"].pid && (o.Held != 1416 || o.HeldBytes != runs["leak"].pinned) {
			t.Errorf("%+v, and VmPin is %d", o, runs["leak"].pinned)
		}
	}
	harness.Equal(t, "owners", 2, len(ownersOf(r)))

	replay := []string{filepath.Join(g.Dir, harness.RecordingFile), "-p", strconv.Itoa(runs["leak"].pid)}
	text := harness.Replay(t, replay...)
	harness.Must(t, harness.Match(text, `^1,414 × rxe0 mr +4 KiB each +5.5 MiB +1,414/1,414 `, `^rxe0 mr \d+ +0x\w+ +1 MiB `))
	harness.Equal(t, "rows", 3, strings.Count(text, "rxe0 mr"))
	harness.Equal(t, "rows with --long", 1416, strings.Count(harness.Replay(t, append(replay, "--long")...), "rxe0 mr"))
}

func TestWideGrowthThroughAMinute(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("holders")
	r, result := g.Trace("--hooks tracepoint --fail-on pin-leak", "holders rxe0 grow 75")
	if r.RequireComplete(t); result.Status != 3 {
		t.Fatal(result)
	}
	parseHolders(result.Stdout)["grow"].check(t, r)
	harness.Equal(t, "findings", []string{"pin-leak in leaky"}, sitesOf(r.Findings))
	t.Log(r.Findings)
	harness.Replay(t, filepath.Join(g.Dir, harness.RecordingFile), "--to", "55s", "--fail-on", "pin-leak")
}
