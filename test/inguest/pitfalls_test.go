package inguest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

const forkSafe = "RDMAV_FORK_SAFE=1 "

// wantedFinding is a finding that a pitfall must get.
type wantedFinding struct {
	rule, severity string
	site           string // the function of its call site
	ofBuffer       bool   // it names the buffer that the workload names
	message        string // a pattern
}

// remedy is a command that does what the words of a fix say.
type remedy struct{ words, command string }

// pitfall is a case of workloads/pitfalls.c.
type pitfall struct {
	variables, name string
	outcome         string // what the program itself sees
	findings        []wantedFinding
	remedies        []remedy
}

func (p pitfall) command() string { return p.variables + "pitfalls " + p.name }

func spillFindings(site, fate string) []wantedFinding {
	return []wantedFinding{
		{"dontfork-spill", "warning", site, true, `3,096 bytes of other data`},
		{"child-crash", "error", site, true, fate + ` SIGSEGV.* is beside rxe0 mr \d+ \(registered in ` + site + `\)`},
	}
}

func stalePin(name, site, how string) pitfall {
	return pitfall{
		"", name, "sent-old-data",
		[]wantedFinding{{"stale-pin", "warning", site, true, `registered in ` + name + `\) lost pinned pages to ` + how}},
		[]remedy{{"deregister before the memory is freed", "pitfalls " + name + " fixed"}},
	}
}

// childTakesLock is the write to the CQ's lock, which lies in memory that the fork shared.
func childTakesLock(site string) wantedFinding {
	return wantedFinding{"datapath-fault", "warning", site, false, "copy-on-write faults? in poll_cq"}
}

var pitfalls = []pitfall{
	{forkSafe, "spill", "child-died", spillFindings("spill", "died of"), []remedy{{"align it to the page", forkSafe + "pitfalls spill fixed"}}},
	{forkSafe, "spill_handled", "child-caught", spillFindings("spill_handled", "caught"), nil},
	{forkSafe, "spill_remapped", "child-died", spillFindings("spill_remapped", "")[:1], nil},
	stalePin("stale_munmap", "free_by_munmap", "munmap"),
	stalePin("stale_trim", "free_by_trim", "brk"),
	stalePin("stale_purge", "purge", "MADV_DONTNEED"),
	{"", "cache_noticed", "fine", []wantedFinding{{"stale-pin", "note", "purge_noticed", true, "registered anew"}}, nil},
	{
		"", "stale_queue", "ring-wiped",
		[]wantedFinding{{"stale-pin", "error", "stale_queue", true, "MADV_DONTNEED"}, {"datapath-fault", "warning", "stale_queue", true, "first-touch"}},
		[]remedy{{"destroy the queue before", "pitfalls stale_queue fixed"}},
	},
	{
		forkSafe, "many_registrations", "refused",
		[]wantedFinding{
			{"vma-pressure", "warning", "many_registrations", true, `5,53\d of 6?5,530 mappings`},
			{"madvise-failed", "warning", "many_registrations", false, "EAGAIN: the mapping could not be split"},
		},
		[]remedy{{"register a few large pools", forkSafe + "pitfalls many_registrations fixed"}},
	},
	{
		forkSafe, "part_of_huge_page", "refused",
		[]wantedFinding{{"madvise-failed", "warning", "part_of_huge_page", false, "EINVAL: the range cuts a 2 MiB huge page"}},
		[]remedy{
			{"whole huge pages", forkSafe + "pitfalls part_of_huge_page fixed"},
			{"RDMAV_HUGEPAGES_SAFE=1", forkSafe + "RDMAV_HUGEPAGES_SAFE=1 pitfalls part_of_huge_page"},
		},
	},
	{
		"", "leak_on_release", "child-died",
		[]wantedFinding{
			{"dontfork-leak", "warning", "leak_on_release", true, "64 KiB .* was released"},
			{"child-crash", "error", "leak_on_release", true, "stayed DONTFORK after"},
		},
		[]remedy{{"MADV_DOFORK", "pitfalls leak_on_release fixed"}},
	},
	{
		"", "leak_on_error", "child-died",
		[]wantedFinding{
			{"create-failed", "warning", "leak_on_error", false, `page 1 of 16, .* of \[heap\] that is read-only`},
			{"dontfork-leak", "warning", "leak_on_error", false, "64 KiB .* after a registration failed"},
			{"child-crash", "error", "leak_on_error", false, "was made DONTFORK in leak_on_error"},
		},
		[]remedy{{"error paths too", "pitfalls leak_on_error fixed"}},
	},
	{
		forkSafe, "child_polls", "child-died",
		[]wantedFinding{{"child-crash", "error", "child_polls", true, `is in mlx5_0 cq \d+ \(created in child_polls\)`}, childTakesLock("child_polls")},
		[]remedy{{"posix_spawn", forkSafe + "pitfalls child_polls fixed"}},
	},
	{forkSafe, "child_polls_rxe", "fine", []wantedFinding{childTakesLock("child_polls_rxe")}, nil},
	{
		forkSafe, "child_rings_doorbell", "child-died",
		[]wantedFinding{{"child-crash", "error", "child_rings_doorbell", true, `is in mlx5_0 cq \d+ doorbell`}},
		[]remedy{{"copy what it needs before the fork", forkSafe + "pitfalls child_rings_doorbell fixed"}},
	},
	{
		"", "fork_with_pins", "faulted-in-poll",
		[]wantedFinding{
			{"fork-stall", "warning", "fork_with_pins", true, `copied 256 MiB of pinned pages.*, and took \d`},
			{"datapath-fault", "warning", "fork_with_pins", false, "write-protect faults? in poll_cq"},
		},
		[]remedy{{"posix_spawn", "pitfalls fork_with_pins fixed"}},
	},
	{
		"", "memlock_limit", "refused",
		[]wantedFinding{{"pin-failed", "error", "memlock_limit", false, "pin 1 MiB .* limit is 512 KiB, and 4 KiB is in use"}},
		[]remedy{{"raise the limit", "pitfalls memlock_limit fixed"}},
	},
}

// nearMisses come close to a rule, and do no harm.
var nearMisses = []string{
	"pitfalls spill", "pitfalls cache_idle", forkSafe + "pitfalls cache_idle", "pitfalls lazy_purge",
	"pitfalls part_of_huge_page", "pitfalls fork_without_pins",
	"pitfalls shell_out", forkSafe + "pitfalls shell_out",
}

// pitfallResult is the last line of a run of pitfalls.
type pitfallResult struct {
	name, outcome string
	pid           int
	address       uint64
}

func pitfallResults(t *testing.T, output string, want int) (all []pitfallResult) {
	t.Helper()
	for line := range strings.Lines(output) {
		var a pitfallResult
		if _, err := fmt.Sscanf(line, "pitfall %s %d %x %s", &a.name, &a.pid, &a.address, &a.outcome); err == nil {
			all = append(all, a)
		}
	}
	if len(all) != want {
		t.Fatalf("want %d results, got:\n%s", want, output)
	}
	return all
}

// findingsOf returns the findings on a process and on its children.
func findingsOf(r *harness.Report, pid int) []harness.Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f harness.Finding) bool { return f.PID != pid && r.Process(f.PID).Parent != pid })
}

// bufferName is what a finding must call the buffer that starts at an address.
func bufferName(r *harness.Report, pid int, address uint64) string {
	for _, b := range r.Buffers {
		if b.PID == pid && b.Start() == address {
			return strings.TrimSuffix(fmt.Sprintf("%s %s %d %s", b.Device, b.Object, b.Number, b.Kind), " "+b.Object)
		}
	}
	return fmt.Sprintf("no buffer at %#x", address)
}

// checkFindings checks that a workload got these findings and no other, and returns their fixes.
func checkFindings(g *harness.Guest, r *harness.Report, a pitfallResult, wanted []wantedFinding) (fixes string) {
	t := g.T
	t.Helper()
	findings := findingsOf(r, a.pid)
	for _, v := range wanted {
		i := slices.IndexFunc(findings, func(f harness.Finding) bool { return f.Rule == v.rule })
		if i < 0 {
			t.Errorf("%s: no %s among %+v", a.name, v.rule, findingsOf(r, a.pid))
			continue
		}
		if g.Kernel.Series == guest.Linux510 { // its madvise has another errno for the map count
			v.message = strings.Replace(v.message, "EAGAIN", "ENOMEM", 1)
		}
		f := findings[i]
		if f.Severity != v.severity || f.CallSite != v.site || !regexp.MustCompile(v.message).MatchString(f.Message) ||
			v.ofBuffer && f.Buffer != bufferName(r, a.pid, a.address) {
			t.Errorf("%s: want %+v on %s, got %+v", a.name, v, bufferName(r, a.pid, a.address), f)
		}
		fixes += f.Fix + "\n"
		findings = slices.DeleteFunc(findings, func(f harness.Finding) bool { return f.Rule == v.rule })
	}
	if len(findings) > 0 {
		t.Errorf("%s: false alarms: %+v", a.name, findings)
	}
	return fixes
}

// checkCrashes checks that each child that died is listed once, as an RDMA matter only if a finding says so.
func checkCrashes(t *testing.T, r *harness.Report, a pitfallResult) {
	t.Helper()
	var want, got []string
	if strings.HasPrefix(a.outcome, "child-") {
		rdma := slices.ContainsFunc(findingsOf(r, a.pid), func(f harness.Finding) bool { return f.Rule == "child-crash" })
		want = []string{fmt.Sprint("SIGSEGV", a.name, a.outcome == "child-caught", rdma, !rdma, true)}
	}
	for _, c := range r.Crashes {
		if c.Parent == a.pid {
			got = append(got, fmt.Sprint(c.Signal, c.CallSite, c.Handled, c.RDMA, c.Range == "not an RDMA range", c.Address != "0x0"))
		}
	}
	harness.Equal(t, "crashes of "+a.name, want, got)
}

func TestPitfallsAndTheirFixes(t *testing.T) {
	harness.OnOldestAndNewest(t, func(t *testing.T, g *harness.Guest) {
		g.Workloads("pitfalls")
		g.Set(hugePagesFile, "2")
		g.Set(mapCountFile, "5530") // the usual limit takes a minute to reach
		checkPitfalls(t, g)
	})
}

func TestWidePitfallsAtTheUsualLimitOfMappings(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("pitfalls")
	g.Set(hugePagesFile, "2")
	g.Set(mapCountFile, "65530")
	checkPitfalls(t, g)
}

func checkPitfalls(t *testing.T, g *harness.Guest) {
	var faulty []string
	healthy := slices.Clone(nearMisses)
	for _, p := range pitfalls {
		faulty = append(faulty, p.command())
		for _, r := range p.remedies {
			healthy = append(healthy, r.command)
		}
	}

	r, result := g.Trace("--fail-on error", harness.Sequence(faulty...))
	if r.RequireComplete(t); result.Status != 3 {
		t.Errorf("want status 3, got %s", result)
	}
	for i, a := range pitfallResults(t, result.Stdout, len(faulty)) {
		p := pitfalls[i]
		harness.Equal(t, "what happened to "+p.name, p.outcome, a.outcome)
		fixes := checkFindings(g, r, a, p.findings)
		checkCrashes(t, r, a)
		for _, remedy := range p.remedies {
			if !strings.Contains(fixes, remedy.words) {
				t.Errorf("%s: no fix says %q:\n%s", p.name, remedy.words, fixes)
			}
		}
	}
	harness.Equal(t, "fork protection", harness.ForkProtection{InForce: true, Requested: true, Needed: forkProtectionNeeded(g)}, r.ForkProtection)

	r, result = g.Trace("", harness.Sequence(healthy...))
	r.RequireComplete(t)
	for i, a := range pitfallResults(t, result.Stdout, len(healthy)) {
		harness.Equal(t, "what happened to "+healthy[i], "fine", a.outcome)
	}
	// The fix of leak_on_error is for what follows its failed registration.
	if len(r.Findings) != 1 || r.Findings[0].Rule != "create-failed" || r.Findings[0].CallSite != "leak_on_error" {
		t.Errorf("findings on the fixed programs: %+v", r.Findings)
	}
	harness.Equal(t, "crashes of the fixed programs", nil, r.Crashes)
}

// The calls that cause each bug are past when qtrace comes.
func TestPitfallsFoundLate(t *testing.T) {
	const before = `\(registered before the trace\)`
	late := []struct {
		command       string
		listed, later []wantedFinding
	}{
		{
			forkSafe + "pitfalls spill wait",
			[]wantedFinding{{"dontfork-spill", "warning", "", true, before}},
			[]wantedFinding{{"child-crash", "error", "spill", true, `is beside rxe0 mr \d+ ` + before}},
		},
		{
			"pitfalls leak_on_release wait",
			[]wantedFinding{{"dontfork-leak", "warning", "", false, "64 KiB .* since before the trace"}},
			[]wantedFinding{{"child-crash", "error", "leak_on_release", false, "holds no buffer"}},
		},
		{"pitfalls stale_purge wait", nil, []wantedFinding{{"stale-pin", "warning", "purge", true, before}}},
		{forkSafe + "pitfalls part_of_huge_page fixed wait", nil, nil},
		{forkSafe + "pitfalls part_of_huge_page wait", nil, []wantedFinding{{"madvise-failed", "warning", "part_of_huge_page", false, "2 MiB huge page"}}},
		{
			forkSafe + "pitfalls many_registrations wait",
			[]wantedFinding{{"vma-pressure", "warning", "", true, "of 4,000 mappings"}},
			[]wantedFinding{{"madvise-failed", "warning", "many_registrations", false, "EAGAIN"}},
		},
	}
	harness.OnOneKernel(t, guest.Linux61, func(t *testing.T, g *harness.Guest) {
		g.Workloads("pitfalls")
		g.Set(mapCountFile, "4000")
		g.Set(hugePagesFile, "2")
		var jobs []harness.GuestJob
		var pids []int
		for _, p := range late {
			job := g.Start(p.command)
			job.Await("ready")
			jobs, pids = append(jobs, job), append(pids, job.PID())
		}
		listed, _ := g.List("", pids...)
		listed.RequireComplete(t)
		tr := g.Attach("", pids...)
		for _, job := range jobs {
			job.Input("\n")
		}
		traced, _ := tr.Finish()
		traced.RequireComplete(t)
		for i, p := range late {
			a := pitfallResults(t, jobs[i].Wait().Stdout, 1)[0]
			checkFindings(g, listed, a, p.listed)
			checkFindings(g, traced, a, slices.Concat(p.listed, p.later))
			checkCrashes(t, traced, a)
		}
		// A page for the message, and 1 MiB.
		harness.Equal(t, "pinned bytes of stale_purge", 4096+1<<20, listed.Process(pids[2]).PinnedBytes)
		huge := slices.DeleteFunc(listed.OfKind("mr"), func(b harness.Buffer) bool { return b.PID != pids[3] || b.Bytes != 2<<20 })
		if len(huge) != 1 || !huge[0].Dontfork || huge[0].Residency != (harness.Residency{Resident: 512, Huge: 512}) {
			t.Errorf("want one DONTFORK registration on a huge page of node 0, got %+v", huge)
		}
	})
}
