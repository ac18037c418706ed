package analysis

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

var (
	trainerPod = trace.Workload{Namespace: "ml", Pod: "trainer", Container: "worker"}
	warmPod    = trace.Workload{Namespace: "web", Pod: "cache", Container: "redis"}
	jobStep    = trace.Workload{Job: "812", Step: "0"}
)

// nodeReport has a cold pod, a warm one, a cold process of neither, and a cold job that a traced launcher starts.
func nodeReport(options Options) *report.Report {
	a := New(options)
	a.Add(tracetest.Lap{}.Start())
	for i, c := range []struct {
		workload trace.Workload
		faults   int
	}{{trainerPod, 128}, {warmPod, 0}, {trace.Workload{}, 3}, {jobStep, 5}} {
		for event := range (tracetest.Lap{PID: 1 + i, Device: "hns_0", Faults: c.faults}).Live() {
			process, isFirst := event.(*trace.Process)
			if isFirst && c.workload != jobStep {
				process.Workload = c.workload
			}
			if a.Add(event); isFirst && c.workload == jobStep {
				a.Add(&trace.Exec{Header: process.Header, Comm: "app", Workload: jobStep})
			}
		}
	}
	a.Add(&trace.Stop{Header: trace.Header{Time: time.Second}, Status: -1})
	return a.Report()
}

func throughJSON(t *testing.T, r *report.Report) *report.Report {
	t.Helper()
	text, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := report.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestPodsAndJobsNarrowEventsAndJSONAlike(t *testing.T) {
	gate, _ := report.ParseGate(report.RuleDatapathFault)
	saved := throughJSON(t, nodeReport(Options{}))
	for _, c := range []struct {
		pods, jobs []string
		kept       []trace.Workload
		faults     uint64
		verdict    report.Verdict
	}{
		{[]string{"ml/trainer"}, nil, []trace.Workload{trainerPod}, 128, report.Failed},
		{[]string{"cache"}, nil, []trace.Workload{warmPod}, 0, report.Passed},
		{nil, []string{"812.0"}, []trace.Workload{jobStep}, 5, report.Failed},
		{[]string{"cache", "typo"}, nil, []trace.Workload{warmPod}, 0, report.Inconclusive},
		{[]string{"web/trainer"}, nil, nil, 0, report.Inconclusive},
		{[]string{"trainer"}, []string{"812"}, nil, 0, report.Inconclusive},
	} {
		for from, r := range map[string]*report.Report{
			"events": nodeReport(Options{Pods: c.pods, Jobs: c.jobs}), "JSON": throughJSON(t, saved.NarrowWorkloads(c.pods, c.jobs)),
		} {
			var kept []trace.Workload
			for _, p := range r.Processes {
				kept = append(kept, p.Workload)
			}
			var found uint64
			for _, f := range r.Findings {
				found += f.Count
			}
			if outcome := gate.Check(r); !slices.Equal(kept, c.kept) || len(r.Buffers) != len(kept) || r.DatapathFaults() != c.faults || found != c.faults ||
				r.OtherFaults != 0 || outcome.Verdict != c.verdict {
				t.Errorf("%v %v from %s: %v, %d faults, %d in findings, %v", c.pods, c.jobs, from, kept, r.DatapathFaults(), found, outcome)
			}
		}
	}
}

func TestAReportOfOnePodSaysNothingOfAnother(t *testing.T) {
	r := nodeReport(Options{Pods: []string{"cache"}})
	if wider := r.NarrowWorkloads([]string{"cache", "trainer"}, nil); wider.Complete || !r.NarrowWorkloads([]string{"web/cache"}, nil).Complete {
		t.Errorf("a wider choice gives %q", wider.Incomplete)
	}
}

func TestRanksStandOutInRegistrationTimeAndPinnedMemory(t *testing.T) {
	const mib = 1 << 20
	var ranks []*report.Report
	for rank, c := range []struct {
		took   int // ms
		pinned uint64
	}{{40, 64}, {50, 64}, {900, 64}, {45, 512}, {200, 120}, {40, 64}, {2000, 900}} {
		ranks = append(ranks, &report.Report{
			Rank: rank, Complete: true, Pinned: report.Pinned{Step: time.Second, Bytes: []uint64{c.pinned * mib, 0}},
			Owners: []report.Owner{{Object: trace.ObjectMR, CreateTime: time.Duration(c.took) * time.Millisecond}, {Object: trace.ObjectQP, CreateTime: time.Duration(rank) * time.Second}},
		})
	}
	merged := report.Merge(ranks...)
	for _, r := range []*report.Report{merged, report.Merge(report.Merge(ranks[:3]...), report.Merge(ranks[3:]...))} {
		for i, rank := range r.Ranks {
			slow, large := strings.Contains(rank.StandsOut, "in registrations, where the median is 50"), strings.Contains(rank.StandsOut, "pinned, where the median is 64 MiB")
			if slow != (i == 2 || i == 6) || large != (i == 3 || i == 6) || !slow && !large && rank.StandsOut != "" {
				t.Errorf("rank %d: %q", i, rank.StandsOut)
			}
		}
	}
}
