package onhost

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/test/harness"
)

const perfStat = "perf stat -x, -e page-faults -o perf.csv "

// perfCount reads what perfStat wrote.
func perfCount(m harness.Machine) int {
	m.T.Helper()
	count, _, _ := strings.Cut(m.Run("grep page-faults perf.csv"), ",")
	return int(harness.ParseNumber(m.T, count))
}

// recorded runs a command under qtrace, and checks that its recording gives the same report.
func recorded(m harness.Machine, command string) (r *harness.Report, stdout string) {
	m.T.Helper()
	stdout = m.Run(harness.RunToReport + "--record " + harness.RecordingFile + " -- " + command)
	r = m.Report(harness.ReportFile)
	r.RequireComplete(m.T)
	harness.RequireSameReplay(m.T, filepath.Join(m.Dir, harness.RecordingFile), r.Raw, "")
	return r, stdout
}

// With fixed addresses, a program of one thread takes the same faults each time.
func TestRunCountsFromTheFirstInstruction(t *testing.T) {
	need.Program(t, "perf")
	m := harness.Host(t)
	// perf adds variables, and so moves the stack. qtrace is given the same.
	m.Run(`printf '1 touch 500\n2 storm 50000\n' >input; strain=$(command -v strain) perf="env -i $(command -v setarch) -R $(command -v perf)"
		variables=$($perf stat -o /dev/null -- /usr/bin/env)
		$perf stat -x, -e page-faults -o perf.csv -- $strain <input
		setarch -R env -i $variables $(command -v qtrace) run --format json -o report.json -- $strain <input`)
	if got, want := m.Report(harness.ReportFile).Faults(), perfCount(m); got != want {
		t.Errorf("qtrace counted %d faults, and perf stat %d", got, want)
	}
}

func TestCountsEqualPerfStatWithThreadsAndChildren(t *testing.T) {
	need.Program(t, "perf")
	harness.Workload(t, "swarm")
	m := harness.Host(t)
	r, stdout := recorded(m, perfStat+"-- sh -c 'swarm 120; swarm'")
	harness.CheckSwarm(t, r, stdout)

	// perf counts neither itself nor its child before the exec.
	perf, shell := r.Processes[0], r.Processes[1]
	want := perfCount(m) + perf.Faults
	for line := range strings.Lines(harness.Replay(t, "--format", "jsonl", filepath.Join(m.Dir, harness.RecordingFile))) {
		var event struct {
			Type, Address string
			PID           int
		}
		harness.Must(t, json.Unmarshal([]byte(line), &event))
		if event.PID == shell.PID && event.Type == "thread" && strings.Contains(line, `"name":"sh"`) {
			break
		}
		if event.PID == shell.PID && event.Type == "fault" {
			want++
		}
	}
	if r.Faults() != want || len(r.Processes) < 10 {
		t.Errorf("qtrace counted %d faults in %d processes, want %d", r.Faults(), len(r.Processes), want)
	}
}

func TestCausesAndPopulates(t *testing.T) {
	harness.Workload(t, "causes")
	r, stdout := recorded(harness.Host(t), "causes")
	harness.CheckCauses(t, r, stdout)
}

var straceLine = regexp.MustCompile(`(?m)madvise\(.*, (?:MADV_(\w+)|(0x\w+) /\*.*\*/)(?:, 0)?\) += (-?)`)

func TestMadviseCallsEqualStrace(t *testing.T) {
	need.Program(t, "strace")
	harness.Workload(t, "causes")
	m := harness.Host(t)
	r, _ := recorded(m, "strace -f -e trace=madvise,process_madvise -o calls causes")
	calls, err := os.ReadFile(filepath.Join(m.Dir, "calls"))
	harness.Must(t, err)

	type total struct{ Calls, Failed int }
	want, got := map[string]total{}, map[string]total{}
	for _, call := range straceLine.FindAllStringSubmatch(string(calls), -1) {
		advice := call[1]
		if advice == "" {
			advice = fmt.Sprint(int32(harness.ParseNumber(t, call[2])))
		}
		want[advice] = total{want[advice].Calls + 1, want[advice].Failed + len(call[3])}
	}
	for _, m := range r.Madvise {
		got[m.Advice] = total{m.Calls, m.Failed}
	}
	if len(want) < 20 {
		t.Fatalf("strace saw too little:\n%s", calls)
	}
	harness.Equal(t, "calls by advice", want, got)
	if !slices.ContainsFunc(r.OfRule("madvise-failed"), func(f harness.Finding) bool { return strings.Contains(f.Message, "does not start a page") }) {
		t.Errorf("no finding on the misaligned advice: %+v", r.Findings)
	}
}

func TestTheFaultsOfAnExecAreOnNoBufferOfTheOldProgram(t *testing.T) {
	harness.Workload(t, "spawner")
	r, _ := recorded(harness.Host(t), "spawner")
	if len(r.Processes) != 101 || r.Count("sq") != 1 || r.Datapath("sq") != 0 {
		t.Errorf("%d processes have %d rings, with %d faults", len(r.Processes), r.Count("sq"), r.Datapath("sq"))
	}
}
