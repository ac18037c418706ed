package analysis

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

// healthy has a populated send queue, and has not ended.
func healthy() *stream {
	s := newStream()
	s.start.StuckFaults = true
	sq := s.name(trace.KindSQ, at(ring, page))
	add(s, &trace.Residency{ID: sq.ID, Pages: 1, Resident: 1})
	return s
}

func gateOn(t *testing.T, spec string) Gate {
	t.Helper()
	gate, err := ParseComparisonGate(spec)
	if err != nil {
		t.Fatal(err)
	}
	return gate
}

func reread(t *testing.T, data []byte) *Report {
	t.Helper()
	r, err := ParseReport(data)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// wantOutcome wants a pass if why is "", and otherwise that reason for being inconclusive.
func wantOutcome(t *testing.T, what string, got Outcome, why string) {
	t.Helper()
	if want := map[bool]Verdict{true: Passed, false: Inconclusive}[why == ""]; got.Verdict != want || !strings.Contains(got.Reason, why) {
		t.Errorf("%s: %+v; want %v: %s", what, got, want, why)
	}
}

func TestNoGatePassesAProgramThatFailed(t *testing.T) {
	// inChild ends a child of a script that exits 0.
	inChild := func(exit trace.Exit, before func(s *stream)) func(*stream) {
		return func(s *stream) {
			s.fork(child)
			before(s)
			add(s, &exit)
			s.as(parent)
			add(s, &trace.Exit{})
			add(s, &trace.Stop{})
		}
	}
	idle := func(*stream) {}
	atWork := func(s *stream) { s.name(trace.KindCQ, at(ring+mib, page)) }
	linked := func(s *stream) { add(s, &trace.Library{Path: "/lib/libibverbs.so.1"}) }
	command := func(exit trace.Exit, status int) func(*stream) {
		return func(s *stream) {
			add(s, &exit)
			add(s, &trace.Stop{Status: status})
		}
	}
	attached := func(end func(*stream)) func(*stream) {
		return func(s *stream) {
			s.start.Mode, s.events[1].(*trace.Process).Origin = trace.ModeAttach, trace.OriginFound
			end(s)
			add(s, &trace.Stop{Status: -1})
		}
	}
	for name, test := range map[string]struct {
		end func(*stream)
		why string
	}{
		"success":              {command(trace.Exit{}, 0), ""},
		"a crash":              {command(trace.Exit{Signal: syscall.SIGSEGV}, 139), "the command app crashed with SIGSEGV"},
		"a kill":               {command(trace.Exit{Signal: syscall.SIGKILL}, 137), "the command app was killed by SIGKILL"},
		"a status":             {command(trace.Exit{Status: 2}, 2), "the command app exited with status 2"},
		"a status alone":       {func(s *stream) { add(s, &trace.Stop{Status: 2}) }, "the command ended with status 2"},
		"no end":               {func(s *stream) { add(s, &trace.Stop{Status: -1}) }, "before the command had ended"},
		"a target that lives":  {attached(idle), ""},
		"a target that dies":   {attached(func(s *stream) { add(s, &trace.Exit{Signal: syscall.SIGTERM}) }), "app 100 was killed by SIGTERM"},
		"a child that crashes": {inChild(trace.Exit{Signal: syscall.SIGABRT}, idle), "app 200 crashed with SIGABRT"},
		"a worker killed":      {inChild(trace.Exit{Signal: syscall.SIGKILL}, atWork), "app 200 was killed by SIGKILL"},
		"one killed early":     {inChild(trace.Exit{Signal: syscall.SIGKILL}, linked), "app 200 was killed by SIGKILL"},
		"a worker that fails":  {inChild(trace.Exit{Status: 1}, atWork), "app 200 exited with status 1"},
		"a grep":               {inChild(trace.Exit{Status: 1}, idle), ""},
		"a timer killed":       {inChild(trace.Exit{Signal: syscall.SIGTERM}, idle), ""},
		"a closed pipe":        {inChild(trace.Exit{Signal: syscall.SIGPIPE}, linked), ""},
		"a helper after exec":  {inChild(trace.Exit{Status: 1}, func(s *stream) { atWork(s); add(s, &trace.Exec{Comm: "grep"}) }), ""},
	} {
		s, good := healthy(), healthy().report(t, Options{})
		early := s.now
		test.end(s)
		whole := s.report(t, Options{})
		for how, r := range map[string]*Report{
			"whole": whole, "saved": reread(t, encode(t, whole)), "up to before": s.report(t, Options{To: early}),
			"by kind": whole.Narrow([]trace.Kind{trace.KindSQ}), "merged": report.Merge(good, whole, good),
		} {
			what := name + ", " + how
			wantOutcome(t, what, gateOn(t, "error").Check(r), test.why)
			wantOutcome(t, what+", as AFTER", gateOn(t, "regression").CheckComparison(Compare(r, r)), test.why)
			wantOutcome(t, what+", as BEFORE", gateOn(t, "regression").CheckComparison(Compare(r, good)), test.why)
			wantOutcome(t, what+", with no gate", Gate{}.CheckComparison(Compare(r, r)), "")
		}
	}
}

func TestARunThatDiedEarlyIsNoBaseline(t *testing.T) {
	died := healthy()
	add(died, &trace.Exit{Signal: syscall.SIGSEGV})
	c := Compare(died.report(t, Options{}), lap("aa", 8, false).report(t, Options{}))
	wantOutcome(t, "more faults than a crash", gateOn(t, "regression").CheckComparison(c), "BEFORE: the command app crashed")
}

func TestAGateAsksForItsEvidence(t *testing.T) {
	listed := func(s *stream) { s.start.Mode, s.start.Latency = trace.ModeList, false }
	untimed := func(s *stream) { s.start.Latency = false }
	devx := func(s *stream) { s.start.PageTables = trace.Unknown; s.name(trace.KindDEVX, at(ring+mib, page)) }
	splitDEVX := func(s *stream) { devx(s); s.start.PageTables = trace.Yes; s.touch(ring + mib) }
	announcedDEVX := func(s *stream) {
		s.start.PageTables = trace.Yes
		s.touch(s.announce(trace.KindDEVX, at(ring+mib, page)).Start)
	}
	faultsOnDEVX := func(s *stream) { devx(s); s.touch(ring + mib) }
	onDemand := func(s *stream) { s.name(trace.KindMR, at(ring+mib, page)).Backing = trace.BackingOnDemand }
	wrid := func(s *stream) { s.name(trace.KindWRID, at(heap, page)).Backing = trace.BackingPlain }
	nothing := func(*stream) {}
	kinds := func(kinds ...trace.Kind) Options { return Options{Kinds: kinds} }
	for _, test := range []struct {
		spec    string
		write   func(*stream)
		options Options
		why     string
	}{
		{"datapath-fault,cold-buffer,stuck-fault,fork-stall,note", nothing, Options{}, ""},
		{"datapath-fault", listed, Options{}, "qtrace ls"},
		{"child-crash", listed, Options{}, "qtrace ls"},
		{"warning", listed, Options{}, "qtrace ls"},
		{"error", listed, Options{}, "qtrace ls"},
		{"cold-buffer,dontfork-spill,dontfork-leak,vma-pressure", listed, Options{}, ""},
		{"cold-buffer", func(s *stream) { listed(s); wrid(s) }, Options{}, "could not read the pages"},
		{"note", func(s *stream) { s.start.PageTables = trace.No }, Options{}, "page tables"},
		{"stuck-fault", untimed, Options{}, "did not time"},
		{"stuck-fault", func(s *stream) { s.start.StuckFaults = false }, Options{}, "faults that never end"},
		{"datapath-fault,error", untimed, Options{}, ""},
		{"stuck-fault", nothing, Options{To: time.Second}, "--to"},
		{"datapath-fault", faultsOnDEVX, Options{}, "on devx memory"},
		{"datapath-fault", faultsOnDEVX, kinds(trace.KindSQ), "on devx memory"},
		{"warning", faultsOnDEVX, Options{}, "on devx memory"},
		{"error", faultsOnDEVX, Options{}, ""},
		{"datapath-fault", devx, Options{}, ""},
		{"datapath-fault", splitDEVX, Options{}, ""},
		{"datapath-fault", announcedDEVX, Options{}, "on devx memory"},
		{"datapath-fault", onDemand, Options{}, "on-demand"},
		{"datapath-fault", onDemand, kinds(trace.KindSQ), ""},
		{"stale-pin", func(s *stream) { s.start.PageTables = trace.No }, Options{}, "page tables"},
		{"fork-stall", nothing, kinds(trace.KindSQ), "--kind"},
		{"stale-pin", wrid, kinds(trace.KindWRID), "no pinned buffer"},
		{"warning", wrid, kinds(trace.KindWRID), ""},
	} {
		s := healthy()
		test.write(s)
		gate, r := gateOn(t, test.spec), s.report(t, test.options)
		wantOutcome(t, test.spec, gate.Check(r), test.why)
		wantOutcome(t, test.spec+", saved", gate.Check(reread(t, encode(t, r))), test.why)
		wantOutcome(t, test.spec+", merged", gate.Check(report.Merge(r, r)), test.why)
		if len(test.options.Kinds) > 0 {
			wantOutcome(t, test.spec+", narrowed later", gate.Check(s.report(t, Options{}).Narrow(test.options.Kinds)), test.why)
		}
	}

	gate, good := gateOn(t, "datapath-fault"), healthy().report(t, Options{})
	s := healthy()
	listed(s)
	wantOutcome(t, "ls among runs", gate.Check(report.Merge(good, s.report(t, Options{}))), "qtrace ls")
	wantOutcome(t, "ls as BEFORE", gateOn(t, "regression").CheckComparison(Compare(s.report(t, Options{}), good)), "qtrace ls")
	narrow := healthy().report(t, kinds(trace.KindSQ))
	wantOutcome(t, "a narrowed report among whole ones", gate.Check(report.Merge(good, narrow)), "leaves out")
	wantOutcome(t, "a narrowed AFTER", gateOn(t, "regression").CheckComparison(Compare(good, narrow)), "narrowed")
	wantOutcome(t, "a window past the end", gate.Check(healthy().report(t, Options{From: time.Hour})), "--from")
	s = healthy()
	s.exit(0)
	wantOutcome(t, "cold pages after the exit", gateOn(t, "cold-buffer").Check(s.report(t, Options{})), "still alive")
	s = newStream()
	s.name(trace.KindMR, at(ring, page))
	wantOutcome(t, "registrations alone", gate.Check(s.report(t, Options{})), "no queue")
}

func TestAHollowReportDoesNotPass(t *testing.T) {
	edited := func(r *Report, edit func(fields map[string]json.RawMessage)) *Report {
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(encode(t, r), &fields); err != nil {
			t.Fatal(err)
		}
		edit(fields)
		return reread(t, encode(t, fields))
	}
	gate, good := gateOn(t, "datapath-fault,stale-pin"), healthy().report(t, Options{})
	for field := range strings.FieldsSeq("findings crashes failure lacks command_status mode latency scope lost incomplete verbs finding_count") {
		wantOutcome(t, "no "+field, gate.Check(edited(good, func(f map[string]json.RawMessage) { delete(f, field) })), field)
	}
	for field := range strings.FieldsSeq("findings failure command_status mode scope lost") {
		wantOutcome(t, "a null "+field, gate.Check(edited(good, func(f map[string]json.RawMessage) { f[field] = []byte("null") })), field)
	}
	faulty := lap("aa", 8, false).report(t, Options{})
	asFirstReleased := func(f map[string]json.RawMessage) {
		for field := range strings.FieldsSeq("failure lacks crash_count finding_count") {
			delete(f, field)
		}
	}
	for _, findings := range []string{`[]`, `[{}]`, `[null]`, `[{"rule": "", "severity": "note", "count": 1, "kind": ""}]`} {
		wantOutcome(t, findings, gate.Check(edited(faulty, func(f map[string]json.RawMessage) { f["findings"] = []byte(findings) })), "findings")
		wantOutcome(t, findings+" in an old report", gate.Check(edited(faulty, func(f map[string]json.RawMessage) {
			asFirstReleased(f)
			f["findings"] = []byte(findings)
		})), "findings")
	}
	wantOutcome(t, "buffers without faults", gate.Check(edited(good, func(f map[string]json.RawMessage) { f["buffers"] = []byte(`[{"kind": "sq"}]`) })), "faults")

	for status, why := range map[string]string{"0": "", "139": "status 139", "-1": "before the command had ended"} {
		wantOutcome(t, "an old report with status "+status, gate.Check(edited(good, func(f map[string]json.RawMessage) {
			asFirstReleased(f)
			f["command_status"] = []byte(status)
		})), why)
	}
}
