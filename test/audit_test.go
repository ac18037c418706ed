package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qtrace/test/guest"
)

const forkSafe = "RDMAV_FORK_SAFE=1 "

// verdict is a finding that a pitfall must get.
type verdict struct {
	rule, severity string
	site           string // the function of its call site
	ofBuffer       bool   // it names the buffer that the workload blames
	message        string // a pattern
}

// remedy is a command that does what the words of a fix say.
type remedy struct{ words, command string }

// pitfall is a case of workloads/pitfalls.c.
type pitfall struct {
	variables, name string
	outcome         string // what the program itself sees
	verdicts        []verdict
	remedies        []remedy
}

func (p pitfall) command() string { return p.variables + "pitfalls " + p.name }

func spillVerdicts(site, fate string) []verdict {
	return []verdict{
		{"dontfork-spill", "warning", site, true, `3,096 bytes of other data`},
		{"child-crash", "error", site, true, fate + ` SIGSEGV.* is beside rxe0 mr \d+ \(registered in ` + site + `\)`},
	}
}

func stalePin(name, site, how string) pitfall {
	return pitfall{
		"", name, "sent-old-data",
		[]verdict{{"stale-pin", "warning", site, true, `registered in ` + name + `\) lost pinned pages to ` + how}},
		[]remedy{{"deregister before the memory is freed", "pitfalls " + name + " fixed"}},
	}
}

// childTakesLock is the write to the CQ's lock, which lies in memory that the fork shared.
func childTakesLock(site string) verdict {
	return verdict{"datapath-fault", "warning", site, false, "copy-on-write faults? in poll_cq"}
}

var pitfalls = []pitfall{
	{forkSafe, "spill", "child-died", spillVerdicts("spill", "died of"), []remedy{{"align it to the page", forkSafe + "pitfalls spill fixed"}}},
	{forkSafe, "spill_handled", "child-caught", spillVerdicts("spill_handled", "caught"), nil},
	{forkSafe, "spill_remapped", "child-died", spillVerdicts("spill_remapped", "")[:1], nil},
	stalePin("stale_munmap", "free_by_munmap", "munmap"),
	stalePin("stale_trim", "free_by_trim", "brk"),
	stalePin("stale_purge", "purge", "MADV_DONTNEED"),
	{"", "cache_noticed", "fine", []verdict{{"stale-pin", "note", "purge_noticed", true, "registered anew"}}, nil},
	{
		"", "stale_queue", "ring-wiped",
		[]verdict{{"stale-pin", "error", "stale_queue", true, "MADV_DONTNEED"}, {"datapath-fault", "warning", "stale_queue", true, "first-touch"}},
		[]remedy{{"destroy the queue before", "pitfalls stale_queue fixed"}},
	},
	{
		forkSafe, "many_registrations", "refused",
		[]verdict{
			{"vma-pressure", "warning", "many_registrations", true, `5,53\d of 6?5,530 mappings`},
			{"madvise-failed", "warning", "many_registrations", false, "EAGAIN: the mapping could not be split"},
		},
		[]remedy{{"register a few large pools", forkSafe + "pitfalls many_registrations fixed"}},
	},
	{
		forkSafe, "part_of_huge_page", "refused",
		[]verdict{{"madvise-failed", "warning", "part_of_huge_page", false, "EINVAL: the range cuts a 2 MiB huge page"}},
		[]remedy{
			{"whole huge pages", forkSafe + "pitfalls part_of_huge_page fixed"},
			{"RDMAV_HUGEPAGES_SAFE=1", forkSafe + "RDMAV_HUGEPAGES_SAFE=1 pitfalls part_of_huge_page"},
		},
	},
	{
		"", "leak_on_release", "child-died",
		[]verdict{
			{"dontfork-leak", "warning", "leak_on_release", true, "64 KiB .* was released"},
			{"child-crash", "error", "leak_on_release", true, "stayed DONTFORK after"},
		},
		[]remedy{{"MADV_DOFORK", "pitfalls leak_on_release fixed"}},
	},
	{
		"", "leak_on_error", "child-died",
		[]verdict{
			{"dontfork-leak", "warning", "leak_on_error", false, "64 KiB .* after a registration failed"},
			{"child-crash", "error", "leak_on_error", false, "was made DONTFORK in leak_on_error"},
		},
		[]remedy{{"error paths too", "pitfalls leak_on_error fixed"}},
	},
	{
		forkSafe, "child_polls", "child-died",
		[]verdict{{"child-crash", "error", "child_polls", true, `is in mlx5_0 cq \d+ \(created in child_polls\)`}, childTakesLock("child_polls")},
		[]remedy{{"posix_spawn", forkSafe + "pitfalls child_polls fixed"}},
	},
	{forkSafe, "child_polls_rxe", "fine", []verdict{childTakesLock("child_polls_rxe")}, nil},
	{
		forkSafe, "child_rings_doorbell", "child-died",
		[]verdict{{"child-crash", "error", "child_rings_doorbell", true, `is in mlx5_0 cq \d+ doorbell`}},
		[]remedy{{"copy what it needs before the fork", forkSafe + "pitfalls child_rings_doorbell fixed"}},
	},
	{
		"", "fork_with_pins", "faulted-in-poll",
		[]verdict{
			{"fork-stall", "warning", "fork_with_pins", true, `copied 256 MiB of pinned pages.*, and took \d`},
			{"datapath-fault", "warning", "fork_with_pins", false, "write-protect faults? in poll_cq"},
		},
		[]remedy{{"posix_spawn", "pitfalls fork_with_pins fixed"}},
	},
	{
		"", "memlock_limit", "refused",
		[]verdict{{"pin-failed", "error", "memlock_limit", false, "pin 1 MiB .* limit is 512 KiB, and 4 KiB is in use"}},
		[]remedy{{"raise the limit", "pitfalls memlock_limit fixed"}},
	},
}

// nearMisses come close to a rule, and do no harm.
var nearMisses = []string{
	"pitfalls spill", "pitfalls cache_idle", forkSafe + "pitfalls cache_idle", "pitfalls lazy_purge",
	"pitfalls part_of_huge_page", "pitfalls fork_without_pins",
	"pitfalls shell_out", forkSafe + "pitfalls shell_out",
}

// account is the last line of a run of pitfalls.
type account struct {
	name, outcome string
	pid           int
	address       uint64
}

func accounts(t *testing.T, output string, want int) (all []account) {
	t.Helper()
	for line := range strings.Lines(output) {
		var a account
		if _, err := fmt.Sscanf(line, "pitfall %s %d %x %s", &a.name, &a.pid, &a.address, &a.outcome); err == nil {
			all = append(all, a)
		}
	}
	if len(all) != want {
		t.Fatalf("want %d accounts, got:\n%s", want, output)
	}
	return all
}

// findingsOf returns the findings on a process and on its children.
func (r *jsonReport) findingsOf(pid int) []jsonFinding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f jsonFinding) bool { return f.PID != pid && r.process(f.PID).Parent != pid })
}

// bufferName is what a finding must call the buffer that starts at an address.
func (r *jsonReport) bufferName(pid int, address uint64) string {
	for _, b := range r.Buffers {
		if b.PID == pid && b.start() == address {
			return strings.TrimSuffix(fmt.Sprintf("%s %s %d %s", b.Device, b.Object, b.Number, b.Kind), " "+b.Object)
		}
	}
	return fmt.Sprintf("no buffer at %#x", address)
}

// confirmVerdicts checks that a workload got these findings and no other, and returns their fixes.
func confirmVerdicts(t *testing.T, r *jsonReport, a account, verdicts []verdict) (fixes string) {
	t.Helper()
	findings := r.findingsOf(a.pid)
	for _, v := range verdicts {
		i := slices.IndexFunc(findings, func(f jsonFinding) bool { return f.Rule == v.rule })
		if i < 0 {
			t.Errorf("%s: no %s among %+v", a.name, v.rule, r.findingsOf(a.pid))
			continue
		}
		f := findings[i]
		if f.Severity != v.severity || f.CallSite != v.site || !regexp.MustCompile(v.message).MatchString(f.Message) ||
			v.ofBuffer && f.Buffer != r.bufferName(a.pid, a.address) {
			t.Errorf("%s: want %+v on %s, got %+v", a.name, v, r.bufferName(a.pid, a.address), f)
		}
		fixes += f.Fix + "\n"
		findings = slices.DeleteFunc(findings, func(f jsonFinding) bool { return f.Rule == v.rule })
	}
	if len(findings) > 0 {
		t.Errorf("%s: false alarms: %+v", a.name, findings)
	}
	return fixes
}

// confirmCrashes checks that each child that died is listed once, as an RDMA matter only if a finding says so.
func confirmCrashes(t *testing.T, r *jsonReport, a account) {
	t.Helper()
	var want, got []string
	if strings.HasPrefix(a.outcome, "child-") {
		rdma := slices.ContainsFunc(r.findingsOf(a.pid), func(f jsonFinding) bool { return f.Rule == "child-crash" })
		want = []string{fmt.Sprint("SIGSEGV", a.name, a.outcome == "child-caught", rdma, !rdma, true)}
	}
	for _, c := range r.Crashes {
		if c.Parent == a.pid {
			got = append(got, fmt.Sprint(c.Signal, c.CallSite, c.Handled, c.RDMA, c.Range == "not an RDMA range", c.Address != "0x0"))
		}
	}
	sameAs(t, "crashes of "+a.name, want, got)
}

func TestPitfallsAndTheirFixes(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("pitfalls")
		l.set(hugePagesFile, "2")
		if l.Kernel.Series == guest.Linux61 { // the usual limit takes a minute to reach, and once is enough
			l.set("/proc/sys/vm/max_map_count", "5530")
		}
		var faulty []string
		healthy := slices.Clone(nearMisses)
		for _, p := range pitfalls {
			faulty = append(faulty, p.command())
			for _, r := range p.remedies {
				healthy = append(healthy, r.command)
			}
		}

		r, result := l.trace("--fail-on error", inTurn(faulty...))
		if r.requireComplete(t); result.Status != 3 {
			t.Errorf("want status 3, got %s", result)
		}
		for i, a := range accounts(t, result.Stdout, len(faulty)) {
			p := pitfalls[i]
			sameAs(t, "what happened to "+p.name, p.outcome, a.outcome)
			fixes := confirmVerdicts(t, r, a, p.verdicts)
			confirmCrashes(t, r, a)
			for _, remedy := range p.remedies {
				if !strings.Contains(fixes, remedy.words) {
					t.Errorf("%s: no fix says %q:\n%s", p.name, remedy.words, fixes)
				}
			}
		}
		sameAs(t, "fork protection", jsonProtection{InForce: true, Requested: true, Needed: "no"}, r.ForkProtection)

		r, result = l.trace("", inTurn(healthy...))
		r.requireComplete(t)
		for i, a := range accounts(t, result.Stdout, len(healthy)) {
			sameAs(t, "what happened to "+healthy[i], "fine", a.outcome)
		}
		sameAs(t, "findings on the healthy twins", nil, r.Findings)
		sameAs(t, "crashes of the healthy twins", nil, r.Crashes)
	})
}

// The calls that set each trap are past when qtrace comes.
func TestPitfallsFoundLate(t *testing.T) {
	const before = `\(registered before the trace\)`
	late := []struct {
		command       string
		listed, later []verdict
	}{
		{
			forkSafe + "pitfalls spill wait",
			[]verdict{{"dontfork-spill", "warning", "", true, before}},
			[]verdict{{"child-crash", "error", "spill", true, `is beside rxe0 mr \d+ ` + before}},
		},
		{
			"pitfalls leak_on_release wait",
			[]verdict{{"dontfork-leak", "warning", "", false, "64 KiB .* since before the trace"}},
			[]verdict{{"child-crash", "error", "leak_on_release", false, "holds no buffer"}},
		},
		{"pitfalls stale_purge wait", nil, []verdict{{"stale-pin", "warning", "purge", true, before}}},
		{forkSafe + "pitfalls part_of_huge_page fixed wait", nil, nil},
		{forkSafe + "pitfalls part_of_huge_page wait", nil, []verdict{{"madvise-failed", "warning", "part_of_huge_page", false, "2 MiB huge page"}}},
		{
			forkSafe + "pitfalls many_registrations wait",
			[]verdict{{"vma-pressure", "warning", "", true, "of 4,000 mappings"}},
			[]verdict{{"madvise-failed", "warning", "many_registrations", false, "EAGAIN"}},
		},
	}
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("pitfalls")
		l.set("/proc/sys/vm/max_map_count", "4000")
		l.set(hugePagesFile, "2")
		var jobs []guestJob
		var pids []int
		for _, p := range late {
			job := l.start(p.command)
			job.await("ready")
			jobs, pids = append(jobs, job), append(pids, job.pid())
		}
		listed, _ := l.list("", pids...)
		listed.requireComplete(t)
		tr := l.attach("", pids...)
		for _, job := range jobs {
			job.Input("\n")
		}
		traced, _ := tr.finish()
		traced.requireComplete(t)
		for i, p := range late {
			a := accounts(t, jobs[i].wait().Stdout, 1)[0]
			confirmVerdicts(t, listed, a, p.listed)
			confirmVerdicts(t, traced, a, slices.Concat(p.listed, p.later))
			confirmCrashes(t, traced, a)
		}
		// A page for the message, and 1 MiB.
		sameAs(t, "pinned bytes of stale_purge", 4096+1<<20, listed.process(pids[2]).PinnedBytes)
		huge := slices.DeleteFunc(listed.ofKind("mr"), func(b jsonBuffer) bool { return b.PID != pids[3] || b.Bytes != 2<<20 })
		if len(huge) != 1 || !huge[0].Dontfork || huge[0].Residency != (jsonResidency{Resident: 512, Huge: 512}) {
			t.Errorf("want one DONTFORK registration on a huge page of node 0, got %+v", huge)
		}
	})
}
