package output

import (
	"strings"
	"testing"
	"time"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

var (
	mainThread   = report.Thread{Host: "host", Rank: -1, PID: 812, TID: 812, Name: "lap"}
	workerThread = report.Thread{Host: "host", Rank: -1, PID: 812, TID: 813, Name: "worker"}
)

// accountOf takes delays that begin at a whole second and end within it.
func accountOf(delays ...report.Delay) report.TimeAccount {
	var rows []report.TimeRow
	for i := range delays {
		d := &delays[i]
		d.Within = d.Duration
		spent, at := report.Spent{Count: 1, Total: d.Duration, Worst: d.Duration}, d.Time.Sub(tracetest.Epoch)
		rows = append(rows, report.TimeRow{
			Thread: d.Thread, What: d.What, CallSite: d.CallSite, Why: d.Why, Spent: spent,
			Slices: []report.TimeSlice{{Step: int(at / time.Second), Spent: spent, WorstAt: at, Blocker: d.Blocker}},
		})
	}
	a := report.NewTimeAccount(time.Second, rows)
	a.Longest = delays
	return a
}

func delay(what trace.Activity, took time.Duration, reason trace.Reason) report.Delay {
	return report.Delay{Time: tracetest.Epoch, Duration: took, What: what, Thread: mainThread, CallSite: "serve", Why: report.Why{Reason: reason}}
}

func blockedFault(took time.Duration) report.Delay {
	d := delay(trace.ActivityFault, took, trace.ReasonLock)
	d.Thread, d.CallSite, d.CallSiteLine, d.Buffer, d.Verb, d.Cause = workerThread, "post", "send.c:42", "hns_0 qp 17 sq", trace.VerbPostSend, trace.CauseWriteProtect
	d.Blocker = &report.Blocker{TID: 812, Thread: "lap", What: trace.ActivityFork, CallSite: "serve"}
	return d
}

func troubledTime() report.TimeAccount {
	return accountOf(delay(trace.ActivityFork, 6*time.Millisecond, trace.ReasonWork), blockedFault(5*time.Millisecond))
}

func TestTheVerdictLeadsWithTheLargestLoss(t *testing.T) {
	const ms = time.Millisecond
	fork := delay(trace.ActivityFork, 800*ms, trace.ReasonWork)
	window := func(r *report.Report) { r.Scope.From, r.Duration = time.Second, time.Second }
	for name, test := range map[string]struct {
		delays []report.Delay
		change []func(*report.Report)
		want   string
		tone   layout.Tone
	}{
		"a fork":  {[]report.Delay{fork, blockedFault(ms)}, nil, "800 ms lost in 1 fork from serve; no queue faulted; traced", layout.Warning},
		"a wait":  {[]report.Delay{blockedFault(55 * ms)}, nil, "55 ms lost in 1 fault from post, waiting for the fork from serve;", layout.Strong},
		"a start": {[]report.Delay{delay(trace.ActivityFault, 4*ms, trace.ReasonIO)}, nil, "no queue faulted; worst", layout.Good},
		"no CPU":  {[]report.Delay{delay(trace.ActivityFault, 400*ms, trace.ReasonPreempted)}, nil, "no queue faulted; worst", layout.Good},
		"one kind of buffer": {
			[]report.Delay{fork}, []func(*report.Report){func(r *report.Report) { r.Scope.Kinds = []trace.Kind{trace.KindSQ} }}, "no queue in scope", layout.Good,
		},
		"a failed command": {
			[]report.Delay{fork}, []func(*report.Report){func(r *report.Report) { r.CommandStatus, r.Complete = 1, false }},
			"INCONCLUSIVE: the command ended with status 1; INCOMPLETE trace; 800 ms lost", layout.Bad,
		},
		"a window": {
			[]report.Delay{delay(trace.ActivityMunmap, 3*ms, trace.ReasonWork)}, []func(*report.Report){window},
			"3 ms lost in 1 munmap call from serve; thread lap 812 lost 3 ms of the 1 s from 23:59:59.000 to 00:00:00.000", layout.Strong,
		},
		"an empty window": {nil, []func(*report.Report){window}, "memory was not the cause: no fault, ", layout.Good},
		"a window with an error": {
			nil, []func(*report.Report){window, func(r *report.Report) { r.Findings = troubledReport().Findings[:1] }}, "error: child-crash; no queue", layout.Bad,
		},
		"one wait among quick faults": {
			[]report.Delay{blockedFault(55 * ms), delay(trace.ActivityFault, 9000, trace.ReasonNone)}, nil, "55 ms lost in 1 fault from post, waiting", layout.Strong,
		},
		"one slow call among quick ones": {
			[]report.Delay{fork, {What: trace.ActivityFork, Duration: 9000, Thread: mainThread, Time: tracetest.Epoch}}, nil, "800 ms lost in 1 fork from serve;", layout.Warning,
		},
		"a quiet window": {
			[]report.Delay{delay(trace.ActivityBrk, 9000, trace.ReasonNone)}, []func(*report.Report){window},
			"memory was not the cause: faults and calls took only 9 µs", layout.Good,
		},
	} {
		r := healthyReport()
		r.Time = accountOf(test.delays...)
		for _, change := range test.change {
			change(r)
		}
		if text, tone := verdict(r); !strings.HasPrefix(text, test.want) || tone != test.tone {
			t.Errorf("%s: %q (%s), want %q (%s)", name, text, tone, test.want, test.tone)
		}
	}
}

func TestAnEmptyWindowClearsMemoryOnlyIfTheTraceCouldSee(t *testing.T) {
	for name, blind := range map[string]func(*report.Report){
		"untimed":    func(r *report.Report) { r.Time.Unseen = []string{"did not time RDMA control calls"} },
		"incomplete": func(r *report.Report) { r.Complete = false },
		"failed":     func(r *report.Report) { r.CommandStatus = 137 },
		"no process": func(r *report.Report) { r.Processes = nil },
		"on demand":  func(r *report.Report) { r.Buffers[0].Backing = trace.BackingOnDemand },
	} {
		r := healthyReport()
		r.Scope.To = time.Minute
		blind(r)
		if text, tone := verdict(r); strings.Contains(text, "not the cause") || !strings.Contains(text, "cannot be ruled out") || tone == layout.Good {
			t.Errorf("%s: %q (%s)", name, text, tone)
		}
	}
}

func TestEachReasonIsShownWithItsFix(t *testing.T) {
	whys, fixes := []report.Why{{Reason: trace.ReasonReclaim, InCgroup: true}}, map[string]bool{}
	for reason := trace.ReasonLock; reason <= trace.ReasonWork; reason++ {
		whys = append(whys, report.Why{Reason: reason})
	}
	for _, why := range whys {
		r, d := healthyReport(), blockedFault(30*time.Millisecond)
		if d.Why = why; why.Reason != trace.ReasonLock {
			d.Blocker = nil
		}
		r.Time = accountOf(d)
		fix := why.Fix(d.What)
		if fix == "" || fixes[fix] {
			t.Errorf("%v has the fix %q", why, fix)
		}
		fixes[fix] = true
		for _, format := range []Format{Text, Markdown, HTML} {
			text := strings.Join(strings.Fields(strings.ReplaceAll(written(t, format, r), "&#39;", "'")), " ")
			if !strings.Contains(text, fix) || !strings.Contains(text, reasonPhrase(why, d.Blocker)) || !strings.Contains(text, "post (send.c:42)") {
				t.Errorf("%s lacks the reason %v, its fix or its line:\n%s", format, why, text)
			}
		}
	}
}

func TestEventsAreFiltered(t *testing.T) {
	events := []trace.Event{
		&trace.Fault{Duration: time.Microsecond}, &trace.Fault{Duration: time.Second},
		&trace.Flood{Faults: 900, Duration: time.Second}, &trace.Map{},
		&trace.Operation{Activity: trace.ActivityFork, Duration: time.Millisecond},
		&trace.Control{Action: trace.ActionReregister, Duration: time.Microsecond},
		&trace.Loss{Faults: 1},
	}
	for _, test := range []struct {
		types string
		least time.Duration
		want  string
	}{
		{"", 0, "fault fault flood map operation control loss"},
		{"", time.Millisecond, "fault operation loss"},
		{"Faults", 0, "fault fault flood loss"},
		{"fork register map", 0, "map operation control loss"},
		{"control operation", time.Millisecond, "operation loss"},
	} {
		filter := EventFilter{Least: test.least}
		for name := range strings.FieldsSeq(test.types) {
			var value EventType
			if err := value.UnmarshalText([]byte(name)); err != nil {
				t.Fatal(err)
			}
			filter.Types = append(filter.Types, value)
		}
		var out strings.Builder
		w := NewEventWriter(&out, Text)
		w.Filter(filter)
		for _, event := range events {
			w.Observe(event, analysis.Attribution{})
		}
		var got []string
		err := w.Close()
		for line := range strings.Lines(out.String()) {
			got = append(got, strings.Fields(line)[1])
		}
		if err != nil || strings.Join(got, " ") != test.want {
			t.Errorf("%q and %v keep %q, want %q; %v", test.types, test.least, got, test.want, err)
		}
	}
	if err := new(EventType).UnmarshalText([]byte("falt")); err == nil || !strings.Contains(err.Error(), "fault, flood, fork") {
		t.Errorf("an unknown type gives %v", err)
	}
}
