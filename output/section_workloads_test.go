package output

import (
	"regexp"
	"strings"
	"testing"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

// reportOfWorkloads has a process in each, and the first has most faults.
func reportOfWorkloads(mode trace.Mode, workloads ...trace.Workload) *report.Report {
	a, start := analysis.New(analysis.Options{}), tracetest.Lap{}.Start()
	start.Mode = mode
	a.Add(start)
	for i, w := range workloads {
		for event := range (tracetest.Lap{PID: 1 + i, Faults: 100 - i}).Live() {
			if process, ok := event.(*trace.Process); ok {
				process.Workload = w
			}
			a.Add(event)
		}
	}
	return a.Report()
}

func TestEveryFormatNamesTheWorkloads(t *testing.T) {
	pod, unnamed := trace.Workload{Namespace: "ml", Pod: "trainer", Container: "worker"}, trace.Workload{PodUID: "1b4e", ContainerID: strings.Repeat("ab", 32)}
	job := trace.Workload{Job: "812", Step: "0", ArrayTask: "810_3"}
	for _, c := range []struct {
		r    *report.Report
		text string
	}{
		{reportOfWorkloads(trace.ModeAttach, pod, pod), `(?m)^in +pod ml/trainer, container worker$`},
		{reportOfWorkloads(trace.ModeList, pod), `(?m)^app 1 in pod ml/trainer, container worker: `},
		{
			reportOfWorkloads(trace.ModeAttach, pod, unnamed, job, trace.Workload{}),
			`pod ml/trainer, container worker +100 +100 .*\npod with UID 1b4e, container with id abababababab +99 .*\njob 812.0 \(810_3\) +98 .*\nno pod or job +97 `,
		},
	} {
		if text := written(t, Text, c.r); !regexp.MustCompile(c.text).MatchString(text) {
			t.Errorf("no match for %q in:\n%s", c.text, text)
		}
		for _, format := range []Format{Markdown, HTML, JSON} {
			if !strings.Contains(written(t, format, c.r), "trainer") {
				t.Errorf("%s does not name the pod", format)
			}
		}
	}
}

func TestTheNameOfAWorkloadStaysText(t *testing.T) {
	w := trace.Workload{Namespace: "ml", Pod: hostile, Job: hostile}
	for _, r := range []*report.Report{reportOfWorkloads(trace.ModeAttach, w), reportOfWorkloads(trace.ModeList, w), reportOfWorkloads(trace.ModeAttach, w, trace.Workload{})} {
		for _, format := range []Format{Text, Markdown, HTML, JSON} {
			for line := range strings.SplitSeq(written(t, format, r), "\n") {
				if layout.Printable(line) != line || strings.HasPrefix(line, "# ;") || (format == HTML || format == Markdown) && strings.Contains(line, "><img") {
					t.Errorf("%s: %q", format, line)
				}
			}
		}
	}
}
