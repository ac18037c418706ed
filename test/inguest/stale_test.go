package inguest

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

var firstSeed = flag.Int("seed", 1, "the first seed of the random calls that stale-pin is tested on")

// staleRoute is a run of workloads/repage.c or ucxcache.c, and its right result.
type staleRoute struct {
	command  string
	stale    bool   // old bytes arrive
	severity string // of its stale-pin finding, or "" for none
	message  string // a pattern
}

const byHole = `hole punch.* was used again in refill`

var staleRoutes = []staleRoute{
	{"repage shmremap", true, "warning", "to shmat in attach_new"},
	{"repage shmdt", true, "warning", "to shmdt in disturb"},
	{"repage realloc", true, "warning", "to mremap in disturb"},
	{"repage moveonto", true, "warning", "to mremap in disturb.* has other pages now"},
	{"repage remove", true, "warning", "to MADV_REMOVE in disturb"},
	{"repage remove-alias", true, "warning", byHole},
	{"repage remove-child", true, "warning", byHole},
	{"repage punch", true, "warning", byHole},
	{"repage truncate", true, "warning", byHole},
	{"repage punch-fill", true, "warning", "hole punch.* has other pages now"},
	{"repage readinto", true, "warning", "to munmap in disturb.* used again in refill"},
	{"repage receive", true, "warning", "to brk in disturb"},
	{"repage masked", true, "warning", "only 4 KiB was registered anew"},
	{"repage fill", true, "warning", "to MADV_DONTNEED in disturb.* has other pages now"},
	{"repage fill-unmap", true, "warning", "to MADV_DONTNEED in disturb"},
	{"repage fill-exit", true, "warning", "to MADV_DONTNEED in disturb"},
	{"repage fill-killed || true", true, "warning", "to MADV_DONTNEED in disturb"},
	{"repage nextfile", true, "note", "nothing shows whether"},
	{"repage lazy", false, "note", "registered anew"},
	{"repage reattach", false, "", ""},
	{"repage samefile", false, "", ""},
	{"repage samefile-unread", false, "", ""},
	{"repage shared-dontneed", false, "", ""},
	{"repage moveback", false, "", ""},
	{"repage none", false, "", ""},
	{"ucxcache cached", false, "", ""},
	{"ucxcache own", true, "warning", "to munmap in"},
}

// apart makes each run a program of its own name, since the findings of one program are folded.
func apart(g *harness.Guest, routes []staleRoute) (commands []string) {
	var links []string
	for i, route := range routes {
		program, arguments, _ := strings.Cut(route.command, " ")
		links = append(links, fmt.Sprintf("ln -f -s /run/bin/%s /tmp/route%d", program, i))
		commands = append(commands, fmt.Sprintf("/tmp/route%d %s", i, arguments))
	}
	g.Run(strings.Join(links, " && "))
	return commands
}

// check holds a report against the route, and the route against the program's own account.
func (route staleRoute) check(t *testing.T, r *harness.Report, account string) {
	t.Helper()
	var name string
	var pid, staleBytes int
	var address uint64
	if _, err := fmt.Sscanf(account, "repage %s %d %x %d", &name, &pid, &address, &staleBytes); err != nil || staleBytes < 0 || route.stale != (staleBytes > 0) {
		t.Errorf("%s: the program's account is %q", route.command, account)
	}
	found := slices.DeleteFunc(r.OfRule("stale-pin"), func(f harness.Finding) bool { return f.PID != pid })
	if route.severity == "" && len(found) == 0 {
		return
	}
	if len(found) != 1 || found[0].Severity != route.severity || !regexp.MustCompile(route.message).MatchString(found[0].Message) ||
		found[0].Buffer != bufferName(r, pid, address) {
		t.Errorf("%s: want a %q finding with %q on %s, got %+v", route.command, route.severity, route.message, bufferName(r, pid, address), found)
	}
}

func linesOf(output, prefix string) []string {
	return slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool { return !strings.HasPrefix(line, prefix) })
}

func traceRoutes(t *testing.T, g *harness.Guest, flags string, routes []staleRoute) {
	t.Helper()
	g.Workloads("repage", "ucxcache")
	r, result := g.Trace(flags, harness.Sequence(apart(g, routes)...))
	r.RequireComplete(t)
	accounts := linesOf(result.Stdout, "repage ")
	if len(accounts) != len(routes) {
		t.Fatal(result)
	}
	for i, route := range routes {
		route.check(t, r, accounts[i])
	}
}

func TestStalePinByEveryRoute(t *testing.T) {
	harness.OnOldestAndNewest(t, func(t *testing.T, g *harness.Guest) {
		routes := slices.Clone(staleRoutes)
		// These two calls came with Linux 6.10 and 6.13, so the newest kernel must not leave them out.
		for _, route := range []staleRoute{{"repage sealed", false, "", ""}, {"repage guard", true, "warning", "to MADV_GUARD_INSTALL in disturb"}} {
			if g.Workloads("repage"); g.Kernel.Series == guest.LinuxNewest || g.Try(route.command).Status == 0 {
				routes = append(routes, route)
			}
		}
		traceRoutes(t, g, "", routes)
	})
}

func TestStalePinWithoutDurations(t *testing.T) {
	traceRoutes(t, harness.NewGuest(t, harness.AnyKernel), "--latency=false", []staleRoute{
		{"repage readinto", true, "warning", "used again in refill"},
		{"repage punch", true, "warning", "hole punch"},
		{"repage samefile", false, "", ""},
	})
}

func TestStalePinFoundLate(t *testing.T) {
	routes := []staleRoute{
		{"repage punch wait-after", true, "warning", "before the trace, or by a change to their file"},
		{"repage punch wait-after large", true, "warning", "before the trace"},
		{"repage samefile wait-after", false, "", ""},
		{"ucxcache cached wait-after", false, "note", "cache may know"},
		{"repage punch wait", true, "warning", "used again in refill"},
		{"repage moveonto wait", true, "warning", "to mremap in disturb"},
		{"repage reattach wait", false, "", ""},
	}
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Workloads("repage", "ucxcache")
		var jobs []harness.GuestJob
		var pids []int
		for _, command := range apart(g, routes) {
			job := g.Start(command)
			job.Await("ready")
			jobs, pids = append(jobs, job), append(pids, job.PID())
		}
		listed, _ := g.List("", pids...)
		listed.RequireComplete(t)
		tracer := g.Attach("", pids...)
		// In turn, since a kretprobe of Linux 5.10 follows only as many threads as the guest has CPUs.
		var outputs []string
		for _, job := range jobs {
			job.Input("\n")
			outputs = append(outputs, job.Wait().Stdout)
		}
		traced, _ := tracer.Finish()
		traced.RequireComplete(t)
		for i, route := range routes {
			account := strings.Join(linesOf(outputs[i], "repage "), "")
			route.check(t, traced, account)
			if !strings.Contains(route.command, "wait-after") {
				route.severity = "" // nothing had happened yet
			}
			route.check(t, listed, account)
		}
	})
}

// The frames of these pins are not kept. The second lives until the trace ends, when its scatter list is read.
func TestStalePinOnALargeRegistration(t *testing.T) {
	g := harness.NewGuest(t, harness.AnyKernel)
	g.Workloads("repage")
	routes := []staleRoute{{"repage readinto large", true, "warning", "to munmap in disturb"}, {"repage punch large wait-after", true, "warning", "hole punch"}}
	job := g.Start("echo started; read; " + strings.Join(apart(g, routes), " && "))
	job.Await("started")
	tracer := g.Attach("", job.PID())
	job.Input("\n")
	accounts := linesOf(job.Await("ready").Stdout, "repage ")
	tracer.Signal(syscall.SIGINT)
	r, _ := tracer.Finish()
	r.RequireComplete(t)
	for i, route := range routes {
		route.check(t, r, accounts[i])
	}
}

func TestStalePinAgreesWithTheBytesThatArrive(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) { checkRandomCalls(t, g, 40) })
}

func TestWideStalePinAgreesWithTheBytesThatArrive(t *testing.T) {
	harness.OnEveryKernel(t, func(t *testing.T, g *harness.Guest) { checkRandomCalls(t, g, 400) })
}

func checkRandomCalls(t *testing.T, g *harness.Guest, seeds int) {
	g.Workloads("shuffle")
	r, result := g.Trace("", fmt.Sprint("shuffle ", *firstSeed, " ", seeds))
	r.RequireComplete(t)
	var counted struct {
		Findings []struct {
			harness.Finding
			Count int
		}
	}
	r.Decode(&counted)
	accounts, withStale := linesOf(result.Stdout, "seed "), 0
	if len(accounts) != seeds {
		t.Fatal(result)
	}
	for _, account := range accounts {
		var seed, pid, stale, renewed, untouched int
		_, err := fmt.Sscanf(account, "seed %d %d %d %d %d", &seed, &pid, &stale, &renewed, &untouched)
		harness.Must(t, err)
		var warnings, notes int
		for _, f := range counted.Findings {
			if f.Rule == "stale-pin" && f.PID == pid && f.Severity == "warning" {
				warnings += f.Count
			} else if f.Rule == "stale-pin" && f.PID == pid {
				notes += f.Count
			}
		}
		// Of a page that is never touched, the witness knows as little as qtrace.
		if warnings != stale-renewed || notes < renewed || notes > renewed+untouched {
			t.Errorf("%d warnings and %d notes for: %s", warnings, notes, account)
		}
		withStale += min(stale, 1)
	}
	if t.Logf("%d of %d seeds sent stale bytes", withStale, seeds); withStale < seeds/5 || withStale > seeds*4/5 {
		t.Errorf("too few seeds of one kind")
	}
}
