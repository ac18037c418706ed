package onhost

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/harness"
)

// wantEnd runs a script, and checks its status and what it printed.
func wantEnd(t *testing.T, m harness.Machine, script string, status int, patterns ...string) {
	t.Helper()
	result := m.Start(script).Wait()
	if err := harness.Match(result.Stdout+result.Stderr, patterns...); result.Status != status || err != nil {
		t.Errorf("%s: want status %d, got %s (%v)", script, status, result, err)
	}
}

func TestACrashProvesNoFix(t *testing.T) {
	harness.Workload(t, "announced")
	m := harness.Host(t)
	for variant, status := range map[string]int{"plain": 0, "populated": 0, "died": 128 + int(syscall.SIGSEGV)} {
		wantEnd(t, m, fmt.Sprintf("qtrace run --record %s.qt --format json -o %[1]s.json -- announced %[1]s", variant), status)
	}
	const why = "announced crashed with SIGSEGV"
	wantEnd(t, m, "qtrace diff plain.qt populated.qt --fail-on regression", 0, "fell from 64 to 0")
	for _, arguments := range []string{
		"diff plain.qt died.qt --fail-on regression", "diff plain.json died.json --fail-on regression", "diff died.qt plain.qt --fail-on regression",
		"report died.qt --fail-on datapath-fault", "report died.json --kind sq --fail-on error", "report populated.qt died.qt --fail-on datapath-fault",
	} {
		wantEnd(t, m, "qtrace "+arguments, 4, "gate inconclusive: .*"+why)
	}
	for _, format := range []string{"text", "markdown", "html", "json"} {
		for _, command := range []string{"report died.qt", "diff plain.qt died.qt"} {
			text := m.Run("qtrace " + command + " --format " + format)
			before, _, found := strings.Cut(text, why)
			if !found || strings.Contains(before, "fell from") || strings.Contains(text, "no queue faulted") {
				t.Errorf("%s as %s does not put the crash first:\n%s", command, format, text)
			}
		}
	}
}

func TestAScriptHidesNoFailure(t *testing.T) {
	harness.Workload(t, "announced")
	m := harness.Host(t)
	const gated = "qtrace run --fail-on datapath-fault -- "
	wantEnd(t, m, gated+"sh -c 'announced died; exit 0'", 4, "announced [0-9]+ crashed with SIGSEGV")
	m.Run("mkfifo in out")
	wantEnd(t, m, gated+"sh -c 'announced stubborn <>in >out & read ready <out; kill -KILL $!; wait; exit 0'", 4, "announced [0-9]+ was killed by SIGKILL")
	wantEnd(t, m, gated+"sh -c 'announced populated; grep -q x /dev/null; yes | head -1; exit 0'", 0)
}

func TestAnAttachWhoseTargetIsKilled(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	tracer := m.Attach("", "--fail-on datapath-fault", w.ID)
	w.Signal(syscall.SIGKILL)
	var got struct{ Failure string }
	tracer.Ended(4).Decode(&got)
	harness.Must(t, harness.Match(got.Failure, "^strain [0-9]+ was killed by SIGKILL$"))
}

func TestBlindSpotsDoNotPass(t *testing.T) {
	harness.Workload(t, "announced")
	m := harness.Host(t)
	for _, flags := range []string{"--fail-on datapath-fault", "--fail-on warning", "--kind sq,cq --fail-on datapath-fault"} {
		wantEnd(t, m, "qtrace run "+flags+" -- announced devx", 4, "gate inconclusive: .*64 faults on devx memory")
	}
	wantEnd(t, m, "qtrace run --latency=false --fail-on stuck-fault -- announced populated", 4, "cannot rule out stuck-fault")
	wantEnd(t, m, "qtrace run --fail-on stuck-fault,note -- announced populated", 0)

	w := m.StartTarget("exec strain")
	for gate, status := range map[string]int{"datapath-fault": 4, "error": 4, "dontfork-spill,vma-pressure": 0} {
		wantEnd(t, m, fmt.Sprintf("qtrace ls -p %d --fail-on %s", w.ID, gate), status)
	}
}

func TestAReportWithoutItsFindingsDoesNotPass(t *testing.T) {
	harness.Workload(t, "announced")
	m := harness.Host(t)
	m.Run(`qtrace run --format json -o whole.json -- announced plain; sed 's/"findings"/"gone"/' whole.json >hollow.json`)
	wantEnd(t, m, "qtrace report whole.json --fail-on datapath-fault", 3)
	wantEnd(t, m, "qtrace report hollow.json --fail-on datapath-fault", 4, `saved without "findings"`)
}

func TestDiffShowsPeakMemory(t *testing.T) {
	harness.Workload(t, "announced")
	m := harness.Host(t)
	m.Run("for v in plain populated; do qtrace run --record $v.qt -- announced $v; done")
	wantEnd(t, m, "qtrace diff plain.qt populated.qt --format json", 0, `"peak_memory":\s*\{\s*"before":\s*[1-9]\d{5,},\s*"after":\s*[1-9]\d{5,}`)
}

// afterAnyLoss matches the start of a verdict. On a busy machine any program can lose enough time for that to come first.
const afterAnyLoss = `\A([\d.]+ m?s lost in [^;]+;\s)?`
