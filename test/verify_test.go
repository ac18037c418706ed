package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"qtrace/internal/need"
)

var verifyScenarios = strings.Fields("lazy populate heap mmap fork spill wrid custom huge dca")

// verified checks the JSON of verify, and returns the report of each scenario
// that ran. Only the scenario named in maySkip may be skipped.
func verified(t *testing.T, data string, names []string, maySkip string) map[string]*jsonReport {
	t.Helper()
	var result struct {
		Schema    int `json:"schema"`
		Scenarios []struct {
			Name     string          `json:"name"`
			OK       bool            `json:"ok"`
			Skipped  string          `json:"skipped"`
			Report   json.RawMessage `json:"report"`
			Variants json.RawMessage `json:"variants"`
		} `json:"scenarios"`
	}
	must(t, json.Unmarshal([]byte(data), &result))
	reports := map[string]*jsonReport{}
	var got []string
	for _, s := range result.Scenarios {
		got = append(got, s.Name)
		report := parseReport(t, s.Report)
		if report.requireComplete(t); !s.OK || s.Skipped != "" && s.Name != maySkip {
			t.Errorf("%s: ok is %t, skipped is %q: %s", s.Name, s.OK, s.Skipped, strings.Fields(string(s.Variants)))
		}
		if s.Skipped == "" {
			reports[s.Name] = report
		}
	}
	if result.Schema != 1 || !slices.Equal(got, names) {
		t.Fatalf("schema %d and the scenarios %q, want 1 and %q", result.Schema, got, names)
	}
	return reports
}

// checkVerifyCounts works out from the rings' size what each scenario must show.
func checkVerifyCounts(t *testing.T, reports map[string]*jsonReport, depth, entryBytes, pageBytes int) {
	t.Helper()
	pages := func(bytes int) int { return (bytes + pageBytes - 1) / pageBytes }
	ring := pages(depth * entryBytes)
	rings := []string{"cq", "sq", "rq", "srq"}
	for _, c := range []struct {
		scenario string
		kinds    []string
		datapath int
		rules    []string
	}{
		{"lazy", rings[:1], ring, nil},
		{"lazy", rings, 4 * ring, []string{"datapath-fault"}},
		{"populate", rings, 0, nil},
		{"heap", rings, 0, nil},
		{"mmap", rings, 4 * ring, nil},
		{"fork", rings, 4 * ring, []string{"child-crash"}},
		{"spill", rings, 0, []string{"dontfork-spill", "child-crash"}},
		{"wrid", []string{"wrid"}, 3 * pages(8*depth), nil},
		{"custom", rings, 4 * ring, nil},
		{"dca", []string{"dca-pool"}, ring, nil},
		{"dca", []string{"dca-status"}, 0, nil},
	} {
		report := reports[c.scenario]
		if got := report.datapath(c.kinds...); got != c.datapath || len(report.ofKind(c.kinds...)) == 0 {
			t.Errorf("%s: %d data-path faults on %q, want %d: %+v", c.scenario, got, c.kinds, c.datapath, report.Buffers)
		}
		for _, rule := range c.rules {
			if len(report.ofRule(rule)) == 0 {
				t.Errorf("%s: no %s among %+v", c.scenario, rule, report.Findings)
			}
		}
	}
	for _, b := range reports["populate"].Buffers {
		if b.Faults.Populate != ring || b.Source != "announced" {
			t.Errorf("populate: got %+v, want %d pages populated", b, ring)
		}
	}
}

func TestVerify(t *testing.T) {
	need.Root(t)
	for _, shape := range [][2]int{{8192, 64}, {1, 16}, {1000, 128}, {4096, 4096}} {
		t.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(t *testing.T) {
			verify := exec.Command(qtraceBinary(t), "verify", "--format", "json",
				"--depth", fmt.Sprint(shape[0]), "--entry-size", fmt.Sprint(shape[1]))
			verify.Stderr = t.Output()
			stdout, err := verify.Output()
			if err != nil {
				t.Error(err) // the failed checks follow, without the long reports
			}
			checkVerifyCounts(t, verified(t, string(stdout), verifyScenarios, "huge"), shape[0], shape[1], os.Getpagesize())
		})
	}
}

func TestVerifyInGuest(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.set(hugePagesFile, "4")
		l.set("/sys/kernel/mm/transparent_hugepage/enabled", "always")
		reports := verified(t, l.run("qtrace verify --format json --depth 1024 --entry-size 1024").Stdout, verifyScenarios, "")
		checkVerifyCounts(t, reports, 1024, 1024, 4096)
		setup := 0
		for _, b := range reports["huge"].Buffers {
			setup += b.Faults.Setup
		}
		// The CQ and the SRQ share a huge page, and the QP fills one.
		if setup != 1024+2 {
			t.Errorf("4 MiB of base pages and of huge pages took %d faults", setup)
		}
	})
}

// The guest is the one machine that is known to have no huge pages.
func TestVerifySkips(t *testing.T) {
	out := newLab(t, eitherKernel).run("qtrace verify huge").Stdout
	must(t, lacking(out, `^Nothing was verified; huge skipped`, `skipped +.*vm.nr_hugepages`))
}

// The demo runs from a copy of the binary, with nothing else at hand.
func TestVerifyText(t *testing.T) {
	need.Root(t)
	dir := t.TempDir()
	printed(t, 0, "cp", qtraceBinary(t), filepath.Join(dir, "a copy"))
	demo := exec.Command("./a copy", "verify", "lazy", "populate")
	demo.Dir, demo.Env = dir, []string{}
	out, err := demo.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	pages := 4 * 8192 * 64 / os.Getpagesize()
	must(t, lacking(string(out), `^2 scenarios passed`, `LAZY +POPULATE\n`,
		fmt.Sprintf(`populate: .* 0 +%d\n`, pages), fmt.Sprintf(`datapath: .* %d +0\n`, pages),
		`to allocate .*s .*s\n`, `p50 .*s .*s\n`, `p99 .*s .*s\n`, `worst .*s .*s\n`, `not the installed RDMA provider`))

	all, _ := printed(t, 0, qtraceBinary(t), "verify")
	must(t, lacking(all, `the child +sees the data +dies of SIGSEGV`, `the child +dies of SIGSEGV +sees the data`))
	for line := range strings.Lines(string(out) + all) {
		if utf8.RuneCountInString(line) > 101 || strings.ContainsAny(line, "\x1b…") {
			t.Errorf("a line is too long, cut or coloured: %q", line)
		}
	}
}

// strace makes getrusage return without counting, so that it and the tracer disagree.
func TestVerifyChecksItself(t *testing.T) {
	need.Root(t)
	stdout, stderr := printed(t, 3, need.Program(t, "strace"), "-f", "--seccomp-bpf", "-o", os.DevNull,
		"-e", "trace=getrusage", "-e", "inject=getrusage:retval=0", qtraceBinary(t), "verify", "lazy")
	must(t, lacking(stdout+stderr, `^Failed: lazy`, `FAIL +lazy: while posting, qtrace counted [1-9]\d+ faults and getrusage 0`, `a check failed`))
}

// No reader keeps up with a ring of one page, so the loss outlasts the repeats.
func TestVerifyRepeatsAfterALoss(t *testing.T) {
	need.Root(t)
	out, err := exec.Command(qtraceBinary(t), "verify", "--ring-size", strconv.Itoa(os.Getpagesize()), "lazy").Output()
	if err == nil {
		t.Error("it passed")
	}
	must(t, lacking(string(out), `lazy was repeated: the tracer lost events`, `The trace is incomplete`))
}

func TestVerifyList(t *testing.T) {
	stdout, _ := printed(t, 0, qtraceBinary(t), "verify", "--list")
	var got []string
	for line := range strings.Lines(stdout) {
		got = append(got, strings.Fields(line)[0])
	}
	if !slices.Equal(got, verifyScenarios) {
		t.Errorf("got %q, want %q", got, verifyScenarios)
	}
}

func TestVerifyBadInput(t *testing.T) {
	for args, want := range map[string]struct {
		status int
		text   string
	}{
		"lazzy":                       {2, `unknown scenario "lazzy"; use lazy, populate`},
		"--depth 0":                   {2, `depth of 0 is not from 1 to`},
		"--depth -1":                  {2, `depth of -1`},
		"--depth 9223372036854775807": {2, `not from 1 to 262144`},
		"--entry-size 0":              {2, `not a power of two`},
		"--entry-size 48":             {2, `not a power of two`},
		"--format html":               {2, `text or json`},
		"-o /nonexistent/result":      {1, `cannot write /nonexistent/result`},
	} {
		stdout, stderr := printed(t, want.status, qtraceBinary(t), append([]string{"verify"}, strings.Fields(args)...)...)
		if lacking(stderr, want.text) != nil || stdout != "" || strings.Count(stderr, "\n") != 1 {
			t.Errorf("verify %s printed %q and %q, want one line with %q", args, stdout, stderr, want.text)
		}
	}
}

func TestVerifyWithoutRoot(t *testing.T) {
	cmd := exec.Command(qtraceBinary(t), "verify")
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 || lacking(string(out), `^qtrace: .*root.*\n$`) != nil {
		t.Errorf("%v: %s", cmd.ProcessState, out)
	}
}
