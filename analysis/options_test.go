package analysis

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// twoProcesses has a second of faults on an SQ, then one on an RQ and the heap, and a child with a CQ.
func twoProcesses() *stream {
	s := newStream()
	s.touch(ring)
	sq := s.name(trace.KindSQ, at(ring, page))
	s.post(ring)
	s.release(sq)
	s.now = time.Second
	s.pin(at(ring+page, page), 2)
	s.name(trace.KindRQ, at(ring+page, page))
	s.post(ring + page).Verb = trace.VerbPostRecv
	s.post(heap)
	s.fork(child)
	s.name(trace.KindCQ, at(ring, page))
	s.touch(ring)
	return s
}

func TestScope(t *testing.T) {
	for name, test := range map[string]struct {
		options         Options
		want            []PhaseCounts
		other, datapath uint64
	}{
		"all":  {Options{}, []PhaseCounts{{Setup: 1, Datapath: 1}, {Pin: 2, Datapath: 1}, {Datapath: 1}}, 1, 4},
		"kind": {Options{Kinds: []trace.Kind{trace.KindSQ}}, []PhaseCounts{{Setup: 1, Datapath: 1}}, 3, 1},
		"verb": {Options{Verbs: []trace.Verb{trace.VerbPostSend}}, []PhaseCounts{{Datapath: 1}, {Pin: 2}, {}}, 4, 2},
		"pid":  {Options{PIDs: []int{child}}, []PhaseCounts{{Datapath: 1}}, 0, 1},
		"from": {Options{From: time.Second}, []PhaseCounts{{Pin: 2, Datapath: 1}, {Datapath: 1}}, 1, 3},
		"to":   {Options{To: time.Second}, []PhaseCounts{{Setup: 1, Datapath: 1}}, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := twoProcesses().report(t, test.options)
			equal(t, "buffers", phases(r), test.want)
			equal(t, "other faults", r.OtherFaults, test.other)
			equal(t, "faults in findings", r.DatapathFaults(), test.datapath)
		})
	}
}

func TestNarrowEqualsKinds(t *testing.T) {
	s := twoProcesses()
	add(s, &trace.Pin{Range: at(heap, mib), Errno: syscall.ENOMEM, MemlockLimit: page})
	whole := s.report(t, Options{})
	before := encode(t, whole)
	for _, kinds := range [][]trace.Kind{{trace.KindSQ}, {trace.KindRQ, trace.KindCQ}, {trace.KindMR}} {
		got, want := whole.Narrow(kinds), s.report(t, Options{Kinds: kinds})
		got.Timeline = want.Timeline
		equal(t, fmt.Sprintf("kinds %v", kinds), string(encode(t, got)), string(encode(t, want)))
	}
	equal(t, "the report itself", encode(t, whole), before)

	widened := whole.Narrow([]trace.Kind{trace.KindSQ}).Narrow([]trace.Kind{trace.KindSQ, trace.KindRQ})
	equal(t, "reasons", widened.Incomplete, []string{"the report was saved without kind rq"})
}

func TestObserver(t *testing.T) {
	var seen []string
	twoProcesses().analyze(Options{Kinds: []trace.Kind{trace.KindSQ}, Observer: func(event trace.Event, known Attribution) {
		if _, ok := event.(*trace.Fault); ok {
			seen = append(seen, fmt.Sprint(known.Comm, " ", known.Buffer, " ", known.Phase, " ", known.Omitted))
		}
	}})
	equal(t, "faults", seen, []string{
		"app <nil>  true", "app hns_0 qp 1 sq datapath false", "app hns_0 qp 2 rq datapath true",
		"app <nil> datapath true", "app hns_0 qp 3 cq datapath true",
	})
}

func TestForgetEnded(t *testing.T) {
	s := twoProcesses()
	s.segfault(0x10)
	s.exit(syscall.SIGSEGV)
	s.touch(ring)
	r := s.analyze(Options{ForgetEnded: true}).Report()
	equal(t, "processes, buffers, crashes", []int{len(r.Processes), len(r.Buffers), len(r.Crashes)}, []int{1, 2, 0})
	equal(t, "faults in findings", r.DatapathFaults(), 3)
}

func TestOnFinding(t *testing.T) {
	s := twoProcesses()
	s.release(s.protect(trace.KindMR, at(heap, page)))
	for _, registersAnew := range []bool{true, false} {
		b := s.name(trace.KindMR, at(heap+uint64(s.lastID)*mib, page))
		s.madvise(b.Range, trace.AdviceDontNeed)
		s.touch(b.Start)
		if registersAnew {
			s.name(trace.KindMR, b.Range)
		}
	}
	told := map[string]uint64{}
	a := s.analyze(Options{OnFinding: func(rule string, severity Severity, count uint64) { told[rule+" "+severity.String()] += count }})
	a.Report()
	equal(t, "while it lives", told, map[string]uint64{"datapath-fault warning": 4, "stale-pin note": 1})
	a.Add(add(s, &trace.Exit{}))
	a.Report()
	equal(t, "at its end", told, map[string]uint64{
		"datapath-fault warning": 4, "stale-pin note": 1, "stale-pin warning": 1, "dontfork-leak warning": 1,
	})
}

func TestGate(t *testing.T) {
	faulty, clean := twoProcesses().report(t, Options{}), twoProcesses().report(t, Options{Verbs: []trace.Verb{trace.VerbPollCQ}})
	lossy, empty := twoProcesses(), twoProcesses().report(t, Options{Kinds: []trace.Kind{trace.KindSRQ}})
	add(lossy, &trace.Loss{Faults: 1})
	for _, test := range []struct {
		spec   string
		report *Report
		want   Verdict
	}{
		{"", faulty, Passed},
		{"", empty, Passed},
		{"datapath-fault", faulty, Failed},
		{"stale-pin, note", faulty, Failed},
		{"error,warning", faulty, Failed},
		{"error,stale-pin", faulty, Passed},
		{"note", clean, Passed},
		{"datapath-fault", empty, Inconclusive},
		{"error", lossy.report(t, Options{}), Inconclusive},
		{"warning", lossy.report(t, Options{}), Failed},
	} {
		gate, err := ParseGate(test.spec)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, test.spec, gate.Check(test.report).Verdict, test.want)
	}
	for spec, want := range map[string]string{"datapath": "use one of datapath-fault", "error,": `""`, "regression": "qtrace diff"} {
		_, err := ParseGate(spec)
		contains(t, fmt.Sprint(err), want)
	}
}

// logFindings returns options whose OnFinding appends to calls.
func logFindings(options Options, calls *[]string) Options {
	options.OnFinding = func(rule string, severity Severity, _ uint64) { *calls = append(*calls, rule+" "+severity.String()) }
	return options
}

func TestOnlyEventsCallOnFinding(t *testing.T) {
	s := newStream()
	b := s.name(trace.KindMR, at(heap, page))
	s.madvise(b.Range, trace.AdviceDontNeed)
	s.touch(b.Start)
	var calls []string
	a := s.analyze(logFindings(Options{}, &calls))
	equal(t, "findings", len(findingsOf(a.Report(), RuleStalePin)), 1)
	equal(t, "calls while a new registration may come", calls, nil)

	s.now += time.Second
	a.Add(s.protect(trace.KindMR, at(heap+mib, page)))
	equal(t, "calls after the next event", calls, []string{"stale-pin warning"})
	a.Report()
	equal(t, "calls after a report", calls, []string{"stale-pin warning"})
}

func TestReportAtTheLimitOfFindingsChangesNothing(t *testing.T) {
	s := newStream()
	for i := range limits.Findings {
		add(s, &trace.Pin{Range: at(heap, mib), Errno: syscall.ENOMEM, MemlockLimit: page, Stack: in(fmt.Sprint("site", i))})
	}
	b := s.name(trace.KindSQ, at(ring, page))
	add(s, &trace.Residency{ID: b.ID, Pages: 1, Cold: 1})
	a := s.analyze(Options{})
	warns(t, a.Report(), limits.FindingsWarning)
	a.Add(add(s, &trace.Release{ID: b.ID}))
	warns(t, a.Report())
}

func TestObserverAgreesOnDatapathFaults(t *testing.T) {
	s := twoProcesses()
	s.touch(s.name(trace.KindMR, at(heap, page)).Start)
	s.post(heap)
	s.post(ring).Code = true
	var faults uint64
	r := s.report(t, Options{Observer: func(event trace.Event, known Attribution) {
		if f, ok := event.(*trace.Fault); ok && known.IsDatapathFault(f) {
			faults++
		}
	}})
	equal(t, "faults seen, reported, and on the registration", []uint64{faults, r.DatapathFaults(), r.Buffers[3].DatapathFaults()}, []uint64{5, 5, 1})
}
