package metrics

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/trace"
)

func (e *Exporter) liveIn(w trace.Workload, lap tracetest.Lap) {
	for event := range lap.Live() {
		if process, ok := event.(*trace.Process); ok {
			process.Workload = w
		}
		e.Add(event)
	}
}

func faultsOfPod(namespace, pod, container string, count int) string {
	return fmt.Sprintf(`qtrace_faults_total{cause="write-protect",container=%q,device="hns_0",kind="sq",namespace=%q,phase="datapath",pod=%q,verb="post_send"} %d`,
		container, namespace, pod, count)
}

func TestWorkloadsAreLabelsOnlyOnRequest(t *testing.T) {
	w := trace.Workload{Namespace: "ml", Pod: "trainer", Container: "worker", Job: "4711", Step: "0"}
	run := func(labels ...Label) *Exporter {
		e := New(analysis.Options{}, labels...)
		e.Add(tracetest.Lap{}.Start())
		e.liveIn(w, tracetest.Lap{Device: "hns_0", Faults: 128})
		e.liveIn(trace.Workload{}, tracetest.Lap{PID: 2, Device: "hns_0", Faults: 2})
		e.liveIn(trace.Workload{PodUID: "1b4e", ContainerID: strings.Repeat("ab", 32)}, tracetest.Lap{PID: 3, Device: "hns_0", Faults: 3})
		// Names that are not text, and those that stand for no workload, must not break a scrape.
		for i, name := range []string{"\xff\"\n", "\xfe\"\n", none, other} {
			e.liveIn(trace.Workload{Namespace: name, Pod: name, Container: name}, tracetest.Lap{PID: 4 + i, Device: "hns_0"})
		}
		return e
	}
	if text := scrape(t, run()); strings.Contains(text, "trainer") || strings.Contains(text, "slurm") {
		t.Errorf("labels that nobody asked for:\n%s", text)
	}
	scrape(t, run(LabelPod), faultsOfPod("ml", "trainer", "worker", 128), faultsOfPod(none, none, none, 2), faultsOfPod(none, "1b4e", "abababababab", 3),
		`qtrace_pinned_bytes{container="worker",device="hns_0",namespace="ml",pod="trainer"} 524288`,
		`qtrace_live_findings{container="worker",namespace="ml",pod="trainer",rule="datapath-fault",severity="warning"} 1`)
	scrape(t, run(LabelJob), `qtrace_stall_seconds_count{device="hns_0",kind="sq",phase="datapath",slurm_job="4711",slurm_step="0"} 128`,
		`qtrace_stall_seconds_count{device="hns_0",kind="sq",phase="datapath",slurm_job="none",slurm_step="none"} 5`)
}

func TestWorkloadLabelsAreBoundedAndComeFree(t *testing.T) {
	e, now := New(analysis.Options{}, LabelPod), tracetest.Epoch
	e.workloads.now = func() time.Time { return now }
	e.Add(tracetest.Lap{}.Start())
	start := func(i int) tracetest.Lap {
		lap := tracetest.Lap{PID: 1 + i, Device: "hns_0", Faults: 1}
		e.liveIn(trace.Workload{Namespace: "ml", Pod: fmt.Sprint("p", i), Container: "c"}, lap)
		return lap
	}
	start(0)
	for i := 1; i < maxWorkloads+50; i++ {
		e.Add(start(i).Exit())
	}
	count := func(text string) int { return strings.Count(text, "\nqtrace_faults_total{") }
	if n := count(scrape(t, e, faultsOfPod("ml", "p1", "c", 1), faultsOfPod(other, other, other, 50))); n != maxWorkloads+1 {
		t.Errorf("%d series", n)
	}

	now = now.Add(keepEnded)
	start(1000)
	text := scrape(t, e, faultsOfPod("ml", "p0", "c", 1), faultsOfPod("ml", "p1000", "c", 1), faultsOfPod(other, other, other, 50))
	if count(text) != 3 || strings.Contains(text, `"p1"`) || len(e.series) != 3 || len(e.workloads.byPID) != 2 {
		t.Errorf("ended pods are kept: %d series, %d processes\n%s", len(e.series), len(e.workloads.byPID), text)
	}
}
