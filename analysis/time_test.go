package analysis

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

const (
	us = time.Microsecond
	ms = time.Millisecond
)

// timedStream is a stream whose events are placed in time by the test, in the order in which they end.
type timedStream struct{ *stream }

func newTimedStream() timedStream {
	s := newStream()
	s.start.Operations, s.start.ControlCalls, s.start.StuckFaults, s.start.Hooks = true, true, true, trace.MechanismFentry
	return timedStream{s}
}

func place[E trace.Event](s timedStream, tid int, t time.Duration, event E) E {
	*event.Head() = trace.Header{Time: t, PID: s.pid, TID: tid}
	s.events = append(s.events, event)
	return event
}

func (s timedStream) fault(tid int, begin, d time.Duration) *trace.Fault {
	return place(s, tid, begin, &trace.Fault{Address: heap, Duration: d, Stack: touching})
}

func (s timedStream) call(tid int, begin, d time.Duration, what trace.Activity, site string) *trace.Operation {
	return place(s, tid, begin, &trace.Operation{Activity: what, Duration: d, Stack: in(site)})
}

func (s timedStream) register(tid int, begin, d time.Duration) *trace.Control {
	return place(s, tid, begin+d, &trace.Control{Action: trace.ActionRegister, Object: trace.ObjectMR, Duration: d, Stack: in("register")})
}

func (s timedStream) account(t *testing.T, options Options) report.TimeAccount {
	t.Helper()
	place(s, 0, time.Minute, &trace.Stop{})
	r := s.report(t, options)
	checkAccount(t, &r.Time)
	return r.Time
}

// checkAccount requires each way to split the time to add up to the same.
func checkAccount(t *testing.T, a *report.TimeAccount) {
	t.Helper()
	var sums [5]time.Duration
	for _, total := range a.Totals {
		sums[0] += total.Total
	}
	for _, thread := range a.Threads {
		sums[1] += thread.Total
	}
	for _, site := range a.CallSites {
		sums[2] += site.Total
	}
	for _, reason := range a.Reasons {
		sums[3] += reason.Total
	}
	for _, row := range a.Rows {
		for _, slice := range row.Slices {
			sums[4] += slice.Total
		}
	}
	if (sums[4] - a.Total).Abs() <= a.Total/1e4 { // a flood is spread over its steps with rounding
		sums[4] = a.Total
	}
	equal(t, "sums by kind, thread, site, reason and step", sums[:], slices.Repeat([]time.Duration{a.Total}, len(sums)))
}

func totalsOf(a report.TimeAccount) (texts []string) {
	for _, total := range a.Totals {
		texts = append(texts, fmt.Sprint(total.Count, " ", total.What, " ", total.Total))
	}
	return texts
}

func rankingOf(a report.TimeAccount) (texts []string) {
	for _, d := range a.Longest {
		texts = append(texts, fmt.Sprint(d.What, " ", d.Duration, " ", d.CallSite))
	}
	return texts
}

func TestEveryKindIsInOneRanking(t *testing.T) {
	s := newTimedStream()
	s.fault(1, 1*ms, 8*us)
	s.fault(1, 2*ms, 7*us)
	s.call(1, 3*ms, 1800*ms, trace.ActivityFork, "spawn")
	s.register(2, 3*ms, 40*ms)
	s.call(2, 50*ms, 3*ms, trace.ActivityNUMAScan, "spin")
	place(s, 0, 60*ms, &trace.DeviceFault{Duration: 2 * ms})
	place(s, 0, 60*ms, &trace.DeviceFault{Duration: ms})
	place(s, 0, 70*ms, &trace.DeviceFault{Duration: 5 * ms, Prefetch: true})
	a := s.account(t, Options{})
	equal(t, "ranking", rankingOf(a), []string{
		"fork 1.8s spawn", "register 40ms register", "numa-scan 3ms spin", "device-fault 2ms ", "device-fault 1ms ", "fault 8µs touch", "fault 7µs touch",
	})
	equal(t, "totals", totalsOf(a), []string{"1 fork 1.8s", "1 register 40ms", "2 device-fault 3ms", "1 numa-scan 3ms", "2 fault 15µs"})
	equal(t, "threads", []int{a.Threads[0].TID, a.Threads[1].TID, a.Threads[2].TID}, []int{1, 2, 0})
	equal(t, "unseen", a.Unseen, []string{})
}

func TestWhatHappensInsideACallIsTheCallsTime(t *testing.T) {
	for _, faults := range []int{3, 1000} {
		s := newTimedStream()
		s.fault(1, ms, 5*us)
		for i := range faults {
			s.fault(1, 10*ms+time.Duration(20*i)*us, 10*us)
		}
		s.fault(2, 11*ms, 7*us)
		place(s, 1, 99*ms, &trace.Pin{Range: at(heap, mib), Faults: 256, Duration: 50 * ms})
		s.register(1, 10*ms, 90*ms)
		a := s.account(t, Options{})
		// Once faults inside it have been counted, the call gives up a little too much, never too little.
		if want := 90*ms + 12*us; a.Total > want || a.Total < want-5*us {
			t.Errorf("with %d faults inside the call the total is %v, want %v", faults, a.Total, want)
		}
		equal(t, "the longest", rankingOf(a)[0], "register 90ms register")
		if faults == 3 {
			equal(t, "totals", totalsOf(a), []string{"1 register 90ms", "2 fault 12µs"})
			equal(t, "ranking", rankingOf(a)[1:], []string{"fault 7µs touch", "fault 5µs touch"})
		}
	}
}

func TestACallWithSeveralEventsCountsOnce(t *testing.T) {
	for _, operations := range []bool{true, false} {
		s := newTimedStream()
		s.start.Operations = operations
		place(s, parent, 30*ms, &trace.Advise{Range: at(heap, mib), Advice: 23, Call: trace.CallMadvise, Target: parent, Duration: 20 * ms, Stack: in("warm")})
		place(s, parent, 30*ms, &trace.Populate{Range: at(heap, mib), Call: trace.CallMadvise, Faults: 256, Duration: 20 * ms})
		place(s, parent, 50*ms, &trace.Process{Parent: parent, Origin: trace.OriginFork, Duration: 10 * ms, Stack: in("spawn")}).PID = child
		if operations {
			s.call(parent, 10*ms, 20*ms, trace.ActivityMadvise, "warm")
			s.call(parent, 40*ms, 10*ms, trace.ActivityFork, "spawn")
		}
		a := s.account(t, Options{})
		equal(t, "ranking", rankingOf(a), []string{"madvise 20ms warm", "fork 10ms spawn"})
		equal(t, "totals", totalsOf(a), []string{"1 madvise 20ms", "1 fork 10ms"})
		equal(t, "whether something is unseen", len(a.Unseen) > 0, !operations)
	}
}

func TestAFaultThatLastsCountsOnceAndAtOnce(t *testing.T) {
	s := newTimedStream()
	place(s, 1, 2*time.Second, &trace.Wait{Address: heap, Duration: time.Second, Stack: touching})
	place(s, 1, 3*time.Second, &trace.Wait{Address: heap, Duration: 2 * time.Second, Stack: touching})
	so := s.report(t, Options{}).Time
	equal(t, "while it lasts", totalsOf(so), []string{"1 fault 2s"})
	equal(t, "unfinished", so.Longest[0].Unfinished, true)
	place(s, 1, 3*time.Second, &trace.Wait{Address: heap, Duration: 2 * time.Second, Over: true})
	s.fault(1, time.Second, 2500*ms)
	a := s.account(t, Options{})
	equal(t, "afterwards", rankingOf(a), []string{"fault 2.5s touch"})
	equal(t, "totals", totalsOf(a), []string{"1 fault 2.5s"})
}

func TestAWindowHasThePartsThatLieInIt(t *testing.T) {
	s := newTimedStream()
	s.fault(1, 10*ms, ms)
	s.fault(1, 90*ms, 30*ms)
	place(s, 3, 50*ms, &trace.Flood{Length: 100 * ms, Faults: 1000, Duration: 10 * ms, Stack: in("fill")})
	s.register(2, 195*ms, 500*ms) // its event lies past the window
	s.fault(1, 700*ms, ms)
	a := s.account(t, Options{From: 100 * ms, To: 200 * ms})
	equal(t, "totals", totalsOf(a), []string{"501 fault 25ms", "1 register 5ms"})
	equal(t, "ranking", rankingOf(a), []string{"fault 30ms touch", "register 500ms register"})
	equal(t, "an empty window", s.account(t, Options{From: 20 * ms, To: 40 * ms}).Total, 0)
	equal(t, "another process", s.account(t, Options{PIDs: []int{child}}).Total, 0)
}

func TestBlockers(t *testing.T) {
	lock := trace.Delay{Reason: trace.ReasonLock}
	fork := report.Blocker{TID: 2, Thread: "app", What: trace.ActivityFork, CallSite: "spawn"}
	for name, test := range map[string]struct {
		delay         trace.Delay
		before, after func(timedStream)
		want          report.Blocker
	}{
		"reported first": {lock, func(s timedStream) { s.call(2, 90*ms, 59*ms, trace.ActivityFork, "spawn") }, nil, fork},
		"reported last":  {lock, nil, func(s timedStream) { s.call(2, 90*ms, 900*ms, trace.ActivityFork, "spawn") }, fork},
		"not a fellow waiter": {lock, func(s timedStream) { s.call(3, 99*ms, 60*ms, trace.ActivityMmap, "grow").Delay = lock },
			func(s timedStream) { s.call(2, 90*ms, 50*ms, trace.ActivityFork, "spawn") }, fork},
		"the thread that the kernel names": {
			trace.Delay{Reason: trace.ReasonLock, Holder: 2}, func(s timedStream) { s.register(3, 90*ms, 70*ms) },
			func(s timedStream) { s.call(2, 99*ms, 2*ms, trace.ActivityFork, "spawn") }, fork,
		},
		"a thread that is not traced": {
			trace.Delay{Reason: trace.ReasonLock, Holder: 77, HolderComm: "khugepaged"}, func(s timedStream) { s.register(3, 90*ms, 70*ms) }, nil,
			report.Blocker{TID: 77, Thread: "khugepaged"},
		},
		"not a passer-by": {lock, func(s timedStream) { s.call(2, 120*ms, ms, trace.ActivityBrk, "grow") }, nil, report.Blocker{}},
		"not another memory": {lock, func(s timedStream) {
			s.fork(child)
			s.call(child, 90*ms, 70*ms, trace.ActivityFork, "spawn")
			s.as(parent)
		}, nil, report.Blocker{}},
	} {
		s := newTimedStream()
		if test.before != nil {
			test.before(s)
		}
		s.fault(1, 100*ms, 50*ms).Delay = test.delay
		if test.after != nil {
			test.after(s)
		}
		a := s.account(t, Options{To: 155 * ms})
		waiter := a.Longest[slices.IndexFunc(a.Longest, func(d report.Delay) bool { return d.TID == 1 })]
		equal(t, name, waiter.Blocker, &test.want)
	}
}

func TestAFaultWithoutAStackHasThatOfItsLoop(t *testing.T) {
	s := newTimedStream()
	for i, address := range []uint64{heap, heap + page, heap + 2*page, heap + 32*mib, heap + 32*mib + page} {
		if f := s.fault(1, ms+time.Duration(i)*3*ms, 2*us); i > 0 {
			f.Address, f.Stack = address, nil
		}
	}
	sites := s.account(t, Options{}).CallSites
	equal(t, "sites", fmt.Sprintf("%q %d, %q %d", sites[0].CallSite, sites[0].Count, sites[1].CallSite, sites[1].Count), `"touch" 3, "" 2`)
}

func TestFindingsOfEqualSeverityAreOrderedByTime(t *testing.T) {
	for _, test := range []struct {
		fork time.Duration
		want string
	}{{1800 * ms, report.RuleForkStall}, {us, report.RuleDatapathFault}} {
		s := newStream()
		s.name(trace.KindMR, at(heap, 32*mib))
		s.name(trace.KindSQ, at(ring, 2*page))
		s.post(ring)
		s.post(ring + page)
		s.fork(child).Duration = test.fork
		equal(t, "the first finding", s.report(t, Options{}).Findings[0].Rule, test.want)
	}
}

// The witness marks each microsecond of each thread on which anything lies.
func TestTheAccountIsTheUnionOfEachThreadsDelays(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(n int) time.Duration { return time.Duration(1+random.IntN(n)) * us }
		from, to := pick(20000), 20*ms+pick(20000)
		s, now, lost := newTimedStream(), map[int]time.Duration{}, map[[2]int]bool{}
		for range 300 {
			tid := 1 + random.IntN(3)
			begin := now[tid] + pick(200)
			end := begin
			for range random.IntN(10) {
				end += pick(30)
				end += s.fault(tid, end, pick(50)).Duration
			}
			end += pick(100)
			if random.IntN(2) == 0 {
				s.register(tid, begin, end-begin)
			} else {
				s.call(tid, begin, end-begin, trace.ActivityMmap, "grow")
			}
			for at := max(begin, from); at < min(end, to); at += us {
				lost[[2]int{tid, int(at / us)}] = true
			}
			now[tid] = end
		}
		a := s.account(t, Options{From: from, To: to})
		equal(t, fmt.Sprint("the time with seed ", seed), a.Total, time.Duration(len(lost))*us)
		equal(t, "faults outside a call", a.Of(trace.ActivityFault), report.Spent{})
	}
}

func TestAReportChangesNothingInTheAccount(t *testing.T) {
	s := newTimedStream()
	s.fault(1, 11*ms, ms)
	s.fault(2, 12*ms, 5*ms).Delay.Reason = trace.ReasonLock
	a := s.analyze(Options{})
	early := a.Report()
	saved := string(encode(t, early))
	a.Add(s.register(1, 10*ms, 9*ms))
	equal(t, "the later report", a.Report().Time, s.analyze(Options{}).Report().Time)
	equal(t, "the earlier report", string(encode(t, early)), saved)
}

func TestTheAccountIsBounded(t *testing.T) {
	const threads = 3 * limits.TimeRows
	s := newTimedStream()
	s.call(1, ms, time.Second, trace.ActivityFork, "spawn")
	for tid := range threads {
		s.fault(2+tid, time.Duration(tid)*ms, us)
	}
	a := s.account(t, Options{})
	equal(t, "totals", totalsOf(a), []string{"1 fork 1s", fmt.Sprint(threads, " fault ", threads*us)})
	equal(t, "lists", []int{len(a.Threads), len(a.CallSites), len(a.Longest), a.Threads[0].TID}, []int{limits.TimeListed, 2, limits.Delays, 1})
	if len(a.Rows) > limits.TimeRows {
		t.Errorf("%d rows", len(a.Rows))
	}
}

func TestAnEndedProcessCanLeaveTheAccount(t *testing.T) {
	s := newTimedStream()
	s.fault(parent, ms, ms)
	s.fork(child)
	s.fault(child, 5*ms, 7*ms)
	s.exit(0)
	a := s.analyze(Options{ForgetEnded: true}).Report().Time
	equal(t, "what is left", [][]string{totalsOf(a), rankingOf(a)}, [][]string{{"1 fault 1ms"}, {"fault 1ms touch"}})
}

func TestAccountsAreMerged(t *testing.T) {
	first, second := newTimedStream(), newTimedStream()
	first.fault(1, ms, 2*ms)
	second.fault(1, ms, 3*ms)
	second.call(1, 10*ms, 20*ms, trace.ActivityFork, "spawn")
	second.start.ControlCalls = false
	a := merged(t, first.stream, second.stream).Time
	checkAccount(t, &a)
	equal(t, "totals", totalsOf(a), []string{"1 fork 20ms", "2 fault 5ms"})
	equal(t, "ranking", rankingOf(a), []string{"fork 20ms spawn", "fault 3ms touch", "fault 2ms touch"})
	equal(t, "ranks of the threads", []int{a.Threads[0].Rank, a.Threads[1].Rank}, []int{1, 0})
	equal(t, "unseen", a.Unseen, []string{"did not time RDMA control calls"})
	equal(t, "the first trace's fault, a second after the other's start", a.Rows[0].Slices[0].WorstAt, time.Second+ms)
}
