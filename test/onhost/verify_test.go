package onhost

import (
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
	"qtrace/test/harness"
)

func TestVerify(t *testing.T) {
	need.Root(t)
	for _, shape := range [][2]int{{8192, 64}, {1, 16}, {1000, 128}, {4096, 4096}} {
		t.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(t *testing.T) {
			verify := exec.Command(harness.Qtrace(t), "verify", "--format", "json",
				"--depth", fmt.Sprint(shape[0]), "--entry-size", fmt.Sprint(shape[1]))
			verify.Stderr = t.Output()
			stdout, err := verify.Output()
			if err != nil {
				t.Error(err) // the failed checks follow, without the long reports
			}
			harness.CheckVerifyCounts(t, harness.ParseVerify(t, string(stdout), harness.VerifyScenarios, "huge"), shape[0], shape[1], os.Getpagesize())
		})
	}
}

// The demo runs from a copy of the binary, with nothing else at hand.
func TestVerifyText(t *testing.T) {
	need.Root(t)
	dir := t.TempDir()
	harness.Run(t, 0, "cp", harness.Qtrace(t), filepath.Join(dir, "a copy"))
	demo := exec.Command("./a copy", "verify", "lazy", "populate")
	demo.Dir, demo.Env = dir, []string{}
	out, err := demo.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	pages := 4 * 8192 * 64 / os.Getpagesize()
	harness.Must(t, harness.Match(string(out), `^2 scenarios passed`, `LAZY +POPULATE\n`,
		fmt.Sprintf(`populate: .* 0 +%d\n`, pages), fmt.Sprintf(`datapath: .* %d +0\n`, pages),
		`to allocate .*s .*s\n`, `p50 .*s .*s\n`, `p99 .*s .*s\n`, `worst .*s .*s\n`, `not the installed RDMA provider`))

	all, _ := harness.Run(t, 0, harness.Qtrace(t), "verify")
	harness.Must(t, harness.Match(all, `the child +sees the data +dies of SIGSEGV`, `the child +dies of SIGSEGV +sees the data`))
	for line := range strings.Lines(string(out) + all) {
		if utf8.RuneCountInString(line) > 101 || strings.ContainsAny(line, "\x1b…") {
			t.Errorf("a line is too long, cut or coloured: %q", line)
		}
	}
}

// strace makes getrusage return without counting, so that it and the tracer disagree.
func TestVerifyChecksItself(t *testing.T) {
	need.Root(t)
	stdout, stderr := harness.Run(t, 3, need.Program(t, "strace"), "-f", "--seccomp-bpf", "-o", os.DevNull,
		"-e", "trace=getrusage", "-e", "inject=getrusage:retval=0", harness.Qtrace(t), "verify", "lazy")
	harness.Must(t, harness.Match(stdout+stderr, `^Failed: lazy`, `FAIL +lazy: while posting, qtrace counted [1-9]\d+ faults and getrusage 0`, `a check failed`))
}

// No reader keeps up with a ring of one page, so the loss outlasts the repeats.
func TestVerifyRepeatsAfterALoss(t *testing.T) {
	need.Root(t)
	out, err := exec.Command(harness.Qtrace(t), "verify", "--ring-size", strconv.Itoa(os.Getpagesize()), "lazy").Output()
	if err == nil {
		t.Error("it passed")
	}
	harness.Must(t, harness.Match(string(out), `lazy was repeated: the tracer lost events`, `The trace is incomplete`))
}

func TestVerifyList(t *testing.T) {
	stdout, _ := harness.Run(t, 0, harness.Qtrace(t), "verify", "--list")
	var got []string
	for line := range strings.Lines(stdout) {
		got = append(got, strings.Fields(line)[0])
	}
	if !slices.Equal(got, harness.VerifyScenarios) {
		t.Errorf("got %q, want %q", got, harness.VerifyScenarios)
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
		stdout, stderr := harness.Run(t, want.status, harness.Qtrace(t), append([]string{"verify"}, strings.Fields(args)...)...)
		if harness.Match(stderr, want.text) != nil || stdout != "" || strings.Count(stderr, "\n") != 1 {
			t.Errorf("verify %s printed %q and %q, want one line with %q", args, stdout, stderr, want.text)
		}
	}
}

func TestVerifyWithoutRoot(t *testing.T) {
	cmd := exec.Command(harness.Qtrace(t), "verify")
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 || harness.Match(string(out), `^qtrace: .*root.*\n$`) != nil {
		t.Errorf("%v: %s", cmd.ProcessState, out)
	}
}
