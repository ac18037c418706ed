package report

import (
	"encoding/json"
	"strings"
	"testing"

	"qtrace/trace"
)

// newer has a name that this qtrace does not know in every place that takes one, but for the mode.
const newer = `{"schema": 1, "complete": true, "mode": "run", "hooks": "new-hooks", "processes": [{"pid": 1, "faults": 6}],
	"incomplete": [], "lost": 0, "latency": true, "command_status": 0, "crashes": [], "scope": {"kinds": [], "verbs": [], "from_ns": 0, "to_ns": 0},
	"verbs": {"new_verb": 1, "newer_verb": 2, "post_send": 3},
	"madvise": [{"advice": "NEW_ADVICE", "calls": 1}, {"advice": "NEWER_ADVICE", "calls": 2}],
	"fork_protection": {"needed": "new-answer"},
	"buffers": [{"pid": 1, "kind": "new-kind", "object": "new-object", "source": "new-source", "backing": "new-backing", "live": false,
		"faults": {"datapath": 6}, "verbs": {"new_verb": 1, "newer_verb": 2, "post_send": 3}, "causes": {"new-cause": 4, "newer-cause": 2}}],
	"findings": [{"rule": "new-rule", "severity": "warning", "count": 1, "kind": "new-kind", "verb": "new_verb"},
		{"rule": "datapath-fault", "severity": "note", "count": 6, "kind": "new-kind"}]}`

// parseNewer parses that report with some of its text replaced.
func parseNewer(t *testing.T, oldNew ...string) *Report {
	t.Helper()
	r, err := Parse([]byte(strings.NewReplacer(oldNew...).Replace(newer)))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestUnknownNamesKeepTheirCounts(t *testing.T) {
	encoded, err := json.Marshal(Merge(parseNewer(t), parseNewer(t, `"warning"`, `"new-severity"`)))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`"verbs":{"new_verb":2,"newer_verb":4,"post_send":6}`, `"causes":{"new-cause":4,"newer-cause":2}`,
		`"advice":"NEW_ADVICE","calls":2`, `"advice":"NEWER_ADVICE","calls":4`, `"rule":"new-rule","severity":"new-severity"`,
		`"new-hooks"`, `"new-answer"`, `"new-kind"`, `"new-object"`, `"new-source"`, `"new-backing"`,
	} {
		if !strings.Contains(string(encoded), want) {
			t.Errorf("no %s in %s", want, encoded)
		}
	}
	if narrowed := parseNewer(t).Narrow([]trace.Kind{trace.KindSQ}); narrowed.OtherFaults != 6 {
		t.Errorf("%d other faults without the new kind; want 6", narrowed.OtherFaults)
	}
	var phase Phase
	if err := json.Unmarshal([]byte(`"new-phase"`), &phase); err != nil || phase.String() != "new-phase" {
		t.Errorf("phase %v, %v", phase, err)
	}
}

func TestGatesOnUnknownNames(t *testing.T) {
	known, severity, mode := parseNewer(t), parseNewer(t, `"warning"`, `"new-severity"`), parseNewer(t, `"run"`, `"new-mode"`)
	for name, test := range map[string]struct {
		spec   string
		report *Report
		want   Verdict
	}{
		"a new rule at the severity":    {"warning", known, Failed},
		"a new rule below the severity": {"error", known, Passed},
		"a new severity":                {"error", severity, Inconclusive},
		"no severity":                   {"error", parseNewer(t, `"warning"`, `""`), Inconclusive},
		"a new severity, by rule":       {"stale-pin", parseNewer(t, `"warning"`, `"new-severity"`, "new-rule", "stale-pin"), Failed},
		"a new severity, another rule":  {"stale-pin", severity, Passed},
		"a new mode":                    {"error", mode, Inconclusive},
		"a new mode among others":       {"error", Merge(known, mode, known), Inconclusive},
	} {
		gate, err := ParseGate(test.spec)
		if err != nil {
			t.Fatal(err)
		}
		if got := gate.Check(test.report); got.Verdict != test.want {
			t.Errorf("%s: %+v; want %v", name, got, test.want)
		}
	}
	moved := parseNewer(t, `"new_verb": 1, "newer_verb": 2`, `"new_verb": 2, "newer_verb": 1`)
	if got := Compare(known, moved).Regressions; len(got) != 1 || !strings.Contains(got[0], "in new_verb rose from 1 to 2") {
		t.Errorf("regressions: %q", got)
	}
}

func TestFlagsRefuseNamesFromAReport(t *testing.T) {
	parseNewer(t, `"warning"`, `"new-severity"`)
	if new(trace.Kind).UnmarshalText([]byte("new-kind")) == nil {
		t.Error("new-kind was accepted")
	}
	for _, spec := range []string{"new-rule", "new-severity"} {
		if _, err := ParseGate(spec); err == nil {
			t.Errorf("%s was accepted", spec)
		}
	}
}
