package onhost

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"qtrace/internal/layout"
	"qtrace/test/harness"
)

// A buffer's "dontfork" tells what qtrace believes of its pages, so the workload announces each page in turn.
func TestDontForkAgreesWithSmaps(t *testing.T) { checkDontForkAgainstSmaps(t, 1) }

func TestWideDontForkAgreesWithSmaps(t *testing.T) {
	for round := 1; round <= 20; round++ {
		checkDontForkAgainstSmaps(t, 1+round*seedsPerTrace)
	}
}

// seedsPerTrace keeps the ended buffers below the number from which a report sums them up.
const seedsPerTrace = 5

func checkDontForkAgainstSmaps(t *testing.T, firstSeed int) {
	const steps, states = 300, 60 * seedsPerTrace
	m, workload := harness.Host(t), harness.Workload(t, "forkadvice")
	var commands []string
	for i := range seedsPerTrace {
		commands = append(commands, fmt.Sprintf("%s random %d %d", workload, firstSeed+i, steps))
	}
	out := m.Run(harness.RunToReport + harness.LargeRing + "-- " + harness.Sequence(commands...))
	r := m.Report(harness.ReportFile)
	r.RequireComplete(t)
	believed := map[string]string{}
	for _, b := range r.Buffers {
		believed[b.Name] = map[bool]string{true: "D", false: "."}[b.Dontfork]
	}
	if strings.Count(out, "state") != states || strings.Count(out, "D") < states {
		t.Fatalf("the workload tested too little:\n%s", out)
	}
	for line := range strings.Lines(out) {
		step, want := strings.Fields(line)[1], strings.Fields(line)[2]
		var got strings.Builder
		for page := range len(want) {
			got.WriteString(believed[fmt.Sprintf("%s.%d", step, page)])
		}
		if got.String() != want {
			t.Fatalf("at seed and step %s:\nsmaps  %s\nqtrace %s", step, want, &got)
		}
	}
}

func TestChildTouchesWhatMremapAdded(t *testing.T) {
	m := harness.Host(t)
	harness.Equal(t, "output", "child_signal 11\n", m.Run(harness.RunToReport+"-- "+harness.Workload(t, "announced")+" grown"))
	r := m.Report(harness.ReportFile)
	found := r.OfRule("child-crash")
	if len(found) != 1 || len(r.Crashes) != 1 || !r.Crashes[0].RDMA {
		t.Fatalf("findings %+v, crashes %+v", r.Findings, r.Crashes)
	}
	harness.Must(t, harness.Match(found[0].Message, "died of SIGSEGV", "mremap added to mr 1"))
}

func TestShortDoFork(t *testing.T) {
	m, workload := harness.Host(t), harness.Workload(t, "forkadvice")
	for variant, leaks := range map[string]bool{"short": true, "heap-tail": true, "realloc": true, "whole": false, "kept": false, "opened": false} {
		out := m.Run(harness.RunToReport + "-- " + workload + " " + variant)
		r := m.Report(harness.ReportFile)
		r.RequireComplete(t)
		if !leaks {
			harness.Equal(t, "findings of "+variant, nil, r.Findings)
			continue
		}
		left := layout.Bytes(harness.ParseNumber(t, strings.Fields(out)[1]))
		if len(r.Findings) != 1 || r.Findings[0].Rule != "dontfork-leak" {
			t.Fatalf("%s: %+v", variant, r.Findings)
		}
		harness.Must(t, harness.Match(r.Findings[0].Message, "^"+left+" at ", "fell short of the DONTFORK of .* in protect"))
	}
}

func TestLeakInTheHeapOfARunningProcess(t *testing.T) {
	m := harness.Host(t)
	job := m.Start("exec " + harness.Workload(t, "forkadvice") + " heap-found")
	job.Await("ready")
	m.Run(fmt.Sprintf("qtrace ls --format json -o %s -p %d", harness.ReportFile, job.PID()))
	found := m.Report(harness.ReportFile).OfRule("dontfork-leak")
	if len(found) != 1 {
		t.Fatalf("findings: %+v", found)
	}
	harness.Must(t, harness.Match(found[0].Message, "^"+layout.Bytes(8*uint64(os.Getpagesize()))+" at .* since before the trace"))
}
