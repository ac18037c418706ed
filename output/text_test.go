package output

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var update = flag.Bool("update", false, "write the golden files again")

func TestLayout(t *testing.T) {
	for name, got := range map[string]string{
		"healthy.txt":  written(t, Text, healthyReport()),
		"troubled.txt": written(t, Text, troubledReport()),
		"troubled.md":  written(t, Markdown, troubledReport()),
		"ls.txt":       written(t, Text, listReport()),
		"job.txt":      written(t, Text, jobReport()),
		"diff.txt":     compared(t, Text, fixComparison()),
		"events.txt":   streamed(t, Text, ""),
	} {
		path := filepath.Join("testdata", name)
		if *update {
			if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(path); err != nil || string(want) != got {
			t.Errorf("%s (-want +got), %v; -update accepts it:\n%s", path, err, cmp.Diff(string(want), got))
		}
	}
}

func TestOnlyAWholeCleanTraceIsGreen(t *testing.T) {
	finding := func(rule string, severity report.Severity) []report.Finding {
		return []report.Finding{{Rule: rule, Severity: severity, Count: 5}}
	}
	for _, c := range []struct {
		change func(*report.Report)
		want   string
		tone   layout.Tone
	}{
		{func(*report.Report) {}, "no queue faulted; worst stall 14 µs in 60 s", layout.Good},
		{func(r *report.Report) { r.WorstStall = 0 }, "no queue faulted in 60 s", layout.Good},
		{func(r *report.Report) { r.Buffers[0].Faults.Setup = 1 }, "no queue faulted in the data path;", layout.Good},
		{func(r *report.Report) { r.Scope.Kinds = []trace.Kind{trace.KindSQ} }, "no queue in scope faulted;", layout.Good},
		{func(r *report.Report) { r.Complete = false }, "INCOMPLETE trace; no data-path fault was seen, but", layout.Warning},
		{func(r *report.Report) { r.Buffers = nil }, "no RDMA buffer was seen", layout.Strong},
		{func(r *report.Report) { r.Buffers = []report.Buffer{queue(trace.KindMR, 1, 9)} }, "no queue was seen", layout.Strong},
		{func(r *report.Report) { r.Buffers[0].Faults.Datapath = 1 }, "1 fault in the data path, on hns_0 qp 17 sq;", layout.Warning},
		{func(r *report.Report) { r.Findings = finding(report.RuleDatapathFault, report.SeverityWarning) }, "5 faults inside verbs", layout.Warning},
		{func(r *report.Report) { r.Findings = finding(report.RuleStalePin, report.SeverityError) }, "error: stale-pin;", layout.Bad},
		{func(r *report.Report) { r.Crashes = []report.Crash{{Handled: true}, {Handled: true}} }, "2 crashes;", layout.Warning},
		{func(r *report.Report) { r.Mode = trace.ModeList }, "2 buffers in 1 process; no queue has a cold page", layout.Good},
		{func(r *report.Report) { r.Mode, r.Buffers[0].Residency = trace.ModeList, nil }, "2 buffers in 1 process; the pages of 1 queue buffer could not", layout.Strong},
	} {
		r := healthyReport()
		c.change(r)
		if got, tone := verdict(r); !strings.HasPrefix(got, c.want) || tone != c.tone {
			t.Errorf("got %q (%s), want %q (%s)", got, tone, c.want, c.tone)
		}
	}
}

func TestALargeReportFitsOneScreen(t *testing.T) {
	r := troubledReport()
	for i := range 10000 {
		b := queue(trace.KindCQ+trace.Kind(i%15), uint32(i), uint64(i%7))
		r.Buffers = append(r.Buffers, b)
		r.Findings = append(r.Findings, report.Finding{
			Rule: report.RuleDatapathFault, Severity: report.SeverityWarning, Message: b.String(), Fix: fmt.Sprint("fix ", i%9),
		})
		r.Stalls, r.Crashes, r.Warnings = append(r.Stalls, r.Stalls[0]), append(r.Crashes, r.Crashes[0]), append(r.Warnings, "careful")
	}
	text := written(t, Text, r)
	if lines := strings.Count(text, "\n"); lines > screenHeight {
		t.Errorf("%d lines:\n%s", lines, text)
	}
	for _, kept := range []string{"child-crash: ", "datapath-fault: ", "Populate the ring.", "more finding"} {
		if !strings.Contains(text, kept) {
			t.Errorf("%q was left out:\n%s", kept, text)
		}
	}

	r = troubledReport()
	appendToStrings(reflect.ValueOf(r), strings.Repeat("队列x", 100))
	for line := range strings.Lines(written(t, Text, r)) {
		if layout.Width(strings.TrimSuffix(line, "\n")) > screenWidth {
			t.Errorf("too wide: %s", line)
		}
	}
}
