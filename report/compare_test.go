package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"qtrace/trace"
)

// lapRun is a complete run whose send queue takes some faults, of 2 µs each.
func lapRun(faults uint64, changes ...func(*Report)) *Report {
	r := &Report{
		Complete: true, Mode: trace.ModeRun, Latency: true, Rank: -1,
		Libraries: []Library{{Path: "/usr/lib/x86_64-linux-gnu/libhns.so.1", BuildID: "aa", Provider: true}},
		Buffers: []Buffer{{
			Identity: Identity{Kind: trace.KindSQ, Bytes: 1 << 20}, Pinned: true,
			Faults: PhaseCounts{Datapath: faults}, Stall: time.Duration(faults) * 2 * time.Microsecond,
		}},
	}
	if faults > 0 {
		r.Findings = []Finding{{Rule: RuleDatapathFault, Severity: SeverityWarning, Kind: trace.KindSQ, Count: faults}}
	}
	for _, change := range changes {
		change(r)
	}
	return r
}

func lapRuns(faults ...uint64) (runs []*Report) {
	for _, n := range faults {
		runs = append(runs, lapRun(n))
	}
	return runs
}

func finds(rule string, severity Severity, sites ...string) func(*Report) {
	return func(r *Report) {
		for _, site := range sites {
			r.Findings = append(r.Findings, Finding{Rule: rule, Severity: severity, CallSite: site, PID: len(r.Findings)})
		}
	}
}

func forks(took time.Duration) func(*Report) {
	return func(r *Report) {
		r.Time = TimeAccount{Total: took, Totals: []TimeTotal{{trace.ActivityFork, Spent{Count: 1, Total: took}}}}
	}
}

func registers(count, bytes uint64, took time.Duration) func(*Report) {
	return func(r *Report) {
		r.Owners = []Owner{{Object: trace.ObjectMR, CallSite: "open", Created: count, Held: count, HeldBytes: bytes, PeakBytes: bytes, CreateTime: took}}
		r.Pinned.Bytes = []uint64{bytes}
	}
}

func checkGate(t *testing.T, what, spec string, c *Comparison, verdict Verdict, reason string) {
	t.Helper()
	gate, err := ParseComparisonGate(spec)
	if err != nil {
		t.Fatal(err)
	}
	if got := gate.CheckComparison(c); got.Verdict != verdict || !strings.Contains(got.Reason, reason) {
		t.Errorf("%s: %v (%s), want %v (%s)", what, got.Verdict, got.Reason, verdict, reason)
	}
}

func TestNewFindings(t *testing.T) {
	nothing := func(*Report) {}
	leak := func(sites ...string) func(*Report) { return finds(RulePinLeak, SeverityWarning, sites...) }
	refuses := func(reason Refusal) func(*Report) {
		return func(r *Report) {
			r.Findings = append(r.Findings, Finding{Rule: RuleCreateFailed, Severity: SeverityWarning, Reason: reason})
		}
	}
	old := func(r *Report) { r.Lacks = []Lack{{EvidenceControlCalls, "did not watch the calls"}} }
	for what, c := range map[string]struct {
		before, after func(*Report)
		counts        string // new, resolved and undecided
		verdict       Verdict
		reason        string
	}{
		"the same":                 {leak("a"), leak("a"), "0 0 0", Passed, ""},
		"a renamed function":       {leak("a", "b"), leak("c", "a"), "0 0 0", Passed, ""},
		"a lost stack":             {leak("a"), leak("a", ""), "0 0 0", Passed, ""},
		"a second call site":       {leak("a"), leak("a", "b"), "1 0 0", Failed, "new finding: pin-leak"},
		"another rule":             {leak("a"), finds(RuleForkStall, SeverityWarning, "a"), "1 1 0", Failed, "fork-stall"},
		"another kind":             {nothing, func(r *Report) { r.Findings[0].Kind = trace.KindRQ }, "1 1 0", Failed, "datapath-fault"},
		"another reason":           {refuses(RefusalHole), refuses(RefusalReadOnly), "1 1 0", Failed, "create-failed"},
		"a note":                   {nothing, finds(RuleStalePin, SeverityNote, "a"), "1 0 0", Passed, ""},
		"graver":                   {finds(RuleStalePin, SeverityNote, "a"), finds(RuleStalePin, SeverityError, "a"), "1 0 0", Failed, "stale-pin"},
		"milder":                   {finds(RuleStalePin, SeverityError, "a"), finds(RuleStalePin, SeverityWarning, "a"), "0 0 0", Passed, ""},
		"fixed":                    {leak("a"), nothing, "0 1 0", Passed, ""},
		"BEFORE could not show it": {old, leak("a"), "0 0 1", Inconclusive, "pin-leak may be new or not, since BEFORE did not watch"},
		"AFTER could not show it":  {leak("a"), old, "0 0 1", Inconclusive, "the later trace did not watch"},
		"AFTER is not timed":       {nothing, func(r *Report) { r.Latency = false }, "0 0 0", Inconclusive, "stuck-fault"},
		"AFTER died":               {leak("a"), func(r *Report) { r.CommandStatus = 1 }, "0 0 1", Inconclusive, "status 1"},
		"BEFORE is incomplete":     {func(r *Report) { r.Complete = false }, nothing, "0 0 0", Inconclusive, "the earlier trace is incomplete"},
		"BEFORE is narrowed":       {func(r *Report) { r.Scope.Kinds = []trace.Kind{trace.KindSQ} }, leak("a"), "0 0 1", Inconclusive, "narrowed"},
		"a later qtrace's rule":    {nothing, finds("later", SeverityError, "a"), "0 0 1", Inconclusive, "without that rule"},
	} {
		compared := Compare(lapRun(5, c.before), lapRun(5, c.after))
		if got := fmt.Sprint(len(compared.New), len(compared.Resolved), len(compared.Undecided)); got != c.counts {
			t.Errorf("%s: %s findings are new, resolved and undecided, want %s", what, got, c.counts)
		}
		checkGate(t, what, "NEW_FINDING", compared, c.verdict, c.reason)
	}
	if _, err := ParseGate("new-finding"); err == nil {
		t.Error("a gate on one report took new-finding")
	}
}

// The expected values are from tables: two samples of six that do not overlap have
// p = 2/924, and the median of six lies between the ends with probability 31/32.
func TestRepeatsGiveMediansAndSignificance(t *testing.T) {
	for _, c := range []struct {
		before, after []uint64
		want          string
		regression    string
	}{
		{[]uint64{10, 14, 12, 11, 13, 90}, []uint64{1, 2, 3, 5, 6, 7}, "{13 10 90 0.96875} 4 0.0022 significant", ""},
		{[]uint64{1, 2, 3, 5, 6, 7}, []uint64{10, 14, 12, 11, 13, 90}, "{4 1 7 0.96875} 13 0.0022 significant", "rose from 4 to 13"},
		{[]uint64{1, 3, 5, 7, 9}, []uint64{2, 4, 6, 8, 10}, "{5 1 9 0.9375} 6 0.6905 not-significant", ""},
		{[]uint64{1, 2, 3}, []uint64{7, 8, 9}, "{2 1 3 0.75} 8 0.1000 too-few-runs", "rose from 2 to 8"},
		{[]uint64{9, 9}, []uint64{9, 9}, "{9 9 9 0.5} 9 1.0000 exact", ""},
		{[]uint64{9}, []uint64{1, 2, 3}, "{9 9 9 0} 2 1.0000 one-run", ""},
	} {
		compared := CompareRepeats(lapRuns(c.before...), lapRuns(c.after...))
		m, _ := compared.Measure(QuantityDatapathFaults)
		if got := fmt.Sprintf("{%d %d %d %.5g} %d %.4f %s",
			m.Before.Median, m.Before.Low, m.Before.High, m.Before.Confidence, m.After.Median, m.P, m.Certainty); got != c.want {
			t.Errorf("%v against %v: got %s, want %s", c.before, c.after, got, c.want)
		}
		if got := strings.Join(compared.Regressions, ""); strings.TrimPrefix(got, "data-path faults on sq ") != c.regression {
			t.Errorf("%v against %v: the regression is %q", c.before, c.after, got)
		}
	}
}

func TestAGateOnRepeatsSeesEveryRun(t *testing.T) {
	sometimes := CompareRepeats(lapRuns(0, 0, 0, 0, 0), lapRuns(0, 64, 0, 0, 0))
	checkGate(t, "a regression", "regression", sometimes, Failed, "to as many as 64, in 1 of 5 runs")
	checkGate(t, "a new finding", "new-finding", sometimes, Failed, "datapath-fault")
	checkGate(t, "a rule", "datapath-fault", sometimes, Failed, "found datapath-fault")
	if len(sometimes.Remaining) != 1 {
		t.Errorf("what remains: %v", sometimes.Remaining)
	}
	lossy := append(lapRuns(0, 0, 0), lapRun(0, func(r *Report) { r.Complete = false }))
	checkGate(t, "one incomplete run", "regression", CompareRepeats(lapRuns(0, 0), lossy), Inconclusive, "incomplete")
	checkGate(t, "one incomplete baseline", "regression", CompareRepeats(lossy, lapRuns(0, 0)), Inconclusive, "incomplete")
}

func TestWhatChangedMostLeads(t *testing.T) {
	const ms, mib = time.Millisecond, 1 << 20
	stall := finds(RuleForkStall, SeverityWarning, "spawn")
	onDemand := func(faults uint64) func(*Report) {
		return func(r *Report) { r.Buffers[0].DeviceFaults = faults }
	}
	for _, c := range []struct {
		before, after *Report
		want          string
	}{
		{lapRun(3, forks(20*ms), stall), lapRun(0, forks(ms)), "[fork-time datapath-faults]"},
		{lapRun(3, forks(20*ms)), lapRun(0, forks(ms)), "[datapath-faults fork-time]"},
		{lapRun(3, forks(2*ms)), lapRun(3, forks(ms)), "[]"},
		{lapRun(3, registers(1, mib, 400*ms)), lapRun(0, registers(1, mib, 9*ms)), "[registration-time datapath-faults]"},
		{lapRun(200, registers(4, 200*mib, ms)), lapRun(0, registers(4, mib, ms)), "[pinned-memory datapath-faults]"},
		{lapRun(0, registers(1000, mib, ms)), lapRun(0, registers(1, mib, ms)), "[registrations]"},
		{lapRun(3, onDemand(256)), lapRun(0, onDemand(0)), "[device-faults datapath-faults]"},
		{lapRun(0, forks(90*ms), registers(9, 200*mib, ms)), lapRun(0), "[]"}, // AFTER did not watch these
	} {
		if got := fmt.Sprint(Compare(c.before, c.after).Leading); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestTheHintAboutSudoIsOnlyWhereItCanApply(t *testing.T) {
	for what, c := range map[string]struct {
		after  *Report
		hinted bool
	}{
		"nothing changed":   {lapRun(64), true},
		"the faults went":   {lapRun(0), false},
		"attached":          {lapRun(64, func(r *Report) { r.Mode = trace.ModeAttach }), false},
		"another kernel":    {lapRun(64, func(r *Report) { r.Host.Kernel = "7.3" }), false},
		"a build of theirs": {lapRun(64, func(r *Report) { r.Libraries[0].Path = "/opt/lib/libhns.so.1" }), false},
		"another build":     {lapRun(64, func(r *Report) { r.Libraries[0].BuildID = "bb" }), false},
		"about a fork":      {lapRun(64, finds(RuleForkStall, SeverityWarning, "")), false},
		"warmed":            {lapRun(64, func(r *Report) { r.Warming = new(Warming) }), false},
	} {
		warnings := strings.Join(Compare(lapRun(64), c.after).Warnings, "\n")
		if strings.Contains(warnings, "sudo") != c.hinted || strings.Contains(warnings, "AFTER was warmed") != (what == "warmed") {
			t.Errorf("%s: %s", what, warnings)
		}
	}
}
