package harness

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
)

// TimedEvent is a fault or an operation of the jsonl format.
type TimedEvent struct {
	What, Address, Cause, Reason string
	PID, TID, Holder             int
	Duration                     time.Duration `json:"duration_ns"`
	CallSite                     string        `json:"call_site"`
	Cgroup                       bool          `json:"cgroup_limit"`
}

// TimedEvents reads the faults and operations of a recording.
func TimedEvents(t testing.TB, recording string) (events []TimedEvent) {
	t.Helper()
	for line := range strings.Lines(Replay(t, "--format", "jsonl", recording)) {
		if strings.Contains(line, `"type":"fault"`) || strings.Contains(line, `"type":"operation"`) {
			var event TimedEvent
			Must(t, json.Unmarshal([]byte(line), &event))
			events = append(events, event)
		}
	}
	return events
}

// delayScenarios has what each scenario of workloads/delays.c must show. what is "" for a fault.
var delayScenarios = map[string]struct{ reason, what, site, holderDoes, holderSite string }{
	"fork":       {"lock", "", "write_entry", "fork", "start_helper"},
	"mprotect":   {"lock", "", "write_entry", "mprotect", "change_rights"},
	"spin":       {"lock", "mprotect", "protect_entry", "fork", "start_helper"},
	"userfault":  {reason: "userfault", site: "read_entry"},
	"huge":       {reason: "huge-page", what: "mlock", site: "lock_pages"},
	"huge-fault": {reason: "huge-page", site: "write_entry"},
	"io":         {reason: "io", site: "read_entry"},
	"preempted":  {reason: "preempted", what: "mlock", site: "lock_pages"},
	"work":       {reason: "work", what: "mlock", site: "lock_pages"},
	"cgroup":     {reason: "reclaim", site: "write_entry"},
	"reclaim":    {reason: "reclaim", site: "write_entry"},
	"compaction": {reason: "compaction", site: "write_entry"},
}

// CheckDelays holds a recording of workloads/delays.c against its output.
func CheckDelays(t *testing.T, recording, output string, scenarios ...string) {
	t.Helper()
	all := TimedEvents(t, recording)
	for _, e := range all {
		if (e.Reason != "") != (e.Duration >= 100*time.Microsecond) {
			t.Errorf("only a long delay has a reason, and each has: %+v", e)
		}
	}
	for _, name := range scenarios {
		var pid int
		var cases [][]string
		for line := range strings.Lines(output) {
			if words := strings.Fields(line); words[0] == name {
				cases = append(cases, words[1:])
			} else if words[0] == "pid" && words[1] == name {
				pid = int(ParseNumber(t, words[2]))
			}
		}
		events := slices.DeleteFunc(slices.Clone(all), func(e TimedEvent) bool { return e.PID != pid })
		if name == "alone" {
			checkUndisturbed(t, events)
		} else {
			checkScenario(t, name, events, cases)
		}
	}
}

func checkUndisturbed(t *testing.T, events []TimedEvent) {
	t.Helper()
	events = slices.DeleteFunc(events, func(e TimedEvent) bool { return e.CallSite != "write_entry" })
	if len(events) == 0 {
		t.Error("alone: no faults")
	}
	for _, e := range events {
		// A page may have to wait for another CPU in ways that have no name.
		if !slices.Contains([]string{"", "work", "preempted", "unknown"}, e.Reason) {
			t.Errorf("alone: %+v", e)
		}
	}
}

// checkScenario asks for the reason in each case whose time was spent inside the fault or call: the workload's
// clocks also count what happens just before and after. One may be wrong, since a hypervisor can stop the CPU at any time.
func checkScenario(t *testing.T, name string, events []TimedEvent, cases [][]string) {
	t.Helper()
	want, right, wrong := delayScenarios[name], 0, 0
	for _, c := range cases {
		var e TimedEvent
		if i := slices.IndexFunc(events, func(e TimedEvent) bool { return e.Address == c[0] && e.What == want.what }); i >= 0 {
			e = events[i]
		}
		switch {
		case e.Reason == want.reason && e.CallSite == want.site && e.Cgroup == (name == "cgroup") && e.Holder == int(ParseNumber(t, c[1])):
			right++
			continue
		case e.Duration < time.Duration(ParseNumber(t, c[2]))*9/10:
		// The workload cannot see whether the fork had the lock yet. A spin on a lock that was free at the call's entry is not seen.
		case name == "spin" && e.Holder == 0 && (e.Reason == "work" || e.Reason == "lock"):
		default:
			wrong++
		}
		t.Logf("%s: %q is %+v", name, c, e)
	}
	t.Logf("%s: %d right and %d wrong of %d", name, right, wrong, len(cases))
	if right < 3 || wrong > 1 {
		t.Errorf("%s: too few cases are %+v", name, want)
	}
	isHolder := func(e TimedEvent) bool { return e.What == want.holderDoes && e.CallSite == want.holderSite }
	if want.holderDoes != "" && !slices.ContainsFunc(events, isHolder) {
		t.Errorf("%s: there is no %s from %s", name, want.holderDoes, want.holderSite)
	}
}
