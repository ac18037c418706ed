package test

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
)

const perfStat = "perf stat -x, -e page-faults -o perf.csv "

// perfCount reads what perfStat wrote.
func (s site) perfCount() int {
	s.t.Helper()
	count, _, _ := strings.Cut(s.run("grep page-faults perf.csv"), ",")
	return int(parseNumber(s.t, count))
}

// recorded runs a command under qtrace, and checks that its recording gives the same report.
func (s site) recorded(command string) (r *strainReport, stdout string) {
	s.t.Helper()
	stdout = s.run(runToReport + "--record " + recordingFile + " -- " + command)
	r = s.report(reportFile)
	r.requireComplete(s.t)
	requireSameReplay(s.t, filepath.Join(s.dir, recordingFile), r.raw, "")
	return r, stdout
}

// With fixed addresses, a program of one thread takes the same faults each time.
func TestRunCountsFromTheFirstInstruction(t *testing.T) {
	need.Program(t, "perf")
	s := localSite(t)
	// perf adds variables, and so moves the stack. qtrace is given the same.
	s.run(`printf '1 touch 500\n2 storm 50000\n' >input; strain=$(command -v strain) perf="env -i $(command -v setarch) -R $(command -v perf)"
		variables=$($perf stat -o /dev/null -- /usr/bin/env)
		$perf stat -x, -e page-faults -o perf.csv -- $strain <input
		setarch -R env -i $variables $(command -v qtrace) run --format json -o report.json -- $strain <input`)
	if got, want := s.report(reportFile).faults(), s.perfCount(); got != want {
		t.Errorf("qtrace counted %d faults, and perf stat %d", got, want)
	}
}

func TestCountsEqualPerfStatWithThreadsAndChildren(t *testing.T) {
	need.Program(t, "perf")
	workload(t, "swarm")
	s := localSite(t)
	r, stdout := s.recorded(perfStat + "-- sh -c 'sleep 0.3 | swarm; swarm'")
	confirmSwarm(t, r.jsonReport, stdout)

	// perf counts neither itself nor its child before the exec.
	perf, shell := r.Processes[0], r.Processes[1]
	want := s.perfCount() + perf.Faults
	for line := range strings.Lines(replayed(t, "--format", "jsonl", filepath.Join(s.dir, recordingFile))) {
		var event struct {
			Type, Address string
			PID           int
		}
		must(t, json.Unmarshal([]byte(line), &event))
		if event.PID == shell.PID && event.Type == "thread" && strings.Contains(line, `"name":"sh"`) {
			break
		}
		if event.PID == shell.PID && event.Type == "fault" {
			want++
		}
	}
	if r.faults() != want || len(r.Processes) < 10 {
		t.Errorf("qtrace counted %d faults in %d processes, want %d", r.faults(), len(r.Processes), want)
	}
}

// confirmCauses checks the rings of workloads/causes.c against its output.
func confirmCauses(t *testing.T, r *jsonReport, output string) {
	t.Helper()
	type counts struct {
		Populate int
		Causes   map[string]int
	}
	want, got := map[string]counts{}, map[string]counts{}
	for line := range strings.Lines(output) {
		var name string
		var faults, populated int
		_, err := fmt.Sscan(line, &name, &faults, &populated)
		must(t, err)
		if want[name] = (counts{populated, nil}); faults > 0 {
			want[name] = counts{populated, map[string]int{name: faults}}
		}
	}
	for _, b := range r.Buffers {
		got[b.Name] = counts{b.Faults.Populate, b.Causes}
	}
	sameAs(t, "causes and populated pages", want, got)
}

func TestCausesAndPopulates(t *testing.T) {
	workload(t, "causes")
	r, stdout := localSite(t).recorded("causes")
	confirmCauses(t, r.jsonReport, stdout)
}

func TestCausesWithSwap(t *testing.T) {
	onKernels(t, func(t *testing.T, l *lab) {
		l.workloads("causes")
		l.run("modprobe zram && echo 64M >/sys/block/zram0/disksize && mkswap /dev/zram0 && swapon /dev/zram0")
		l.undo("swapoff /dev/zram0 && rmmod zram")
		r, result := l.trace("", "causes swap")
		r.requireComplete(t)
		confirmCauses(t, r, result.Stdout)
		must(t, lacking(result.Stdout, `^swap [1-9]`))
	})
}

var straceLine = regexp.MustCompile(`(?m)madvise\(.*, (?:MADV_(\w+)|(0x\w+) /\*.*\*/)(?:, 0)?\) += (-?)`)

func TestMadviseCallsEqualStrace(t *testing.T) {
	need.Program(t, "strace")
	workload(t, "causes")
	s := localSite(t)
	r, _ := s.recorded("strace -f -e trace=madvise,process_madvise -o calls causes")
	calls, err := os.ReadFile(filepath.Join(s.dir, "calls"))
	must(t, err)

	type total struct{ Calls, Failed int }
	want, got := map[string]total{}, map[string]total{}
	for _, call := range straceLine.FindAllStringSubmatch(string(calls), -1) {
		advice := call[1]
		if advice == "" {
			advice = fmt.Sprint(int32(parseNumber(t, call[2])))
		}
		want[advice] = total{want[advice].Calls + 1, want[advice].Failed + len(call[3])}
	}
	for _, m := range r.Madvise {
		got[m.Advice] = total{m.Calls, m.Failed}
	}
	if len(want) < 20 {
		t.Fatalf("strace saw too little:\n%s", calls)
	}
	sameAs(t, "calls by advice", want, got)
	if !slices.ContainsFunc(r.ofRule("madvise-failed"), func(f jsonFinding) bool { return strings.Contains(f.Message, "does not start a page") }) {
		t.Errorf("no finding on the misaligned advice: %+v", r.Findings)
	}
}
