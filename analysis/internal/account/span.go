package account

import (
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

// A span is a stretch of one thread's time that went to one activity.
type span struct {
	begin, end time.Duration
	// spent is end - begin, less what other spans have of that. It lies evenly between the two.
	spent   time.Duration
	untimed time.Duration // the part of spent that lay before a fault, or between those of a flood
	count   uint64        // more than 1 for a flood of faults
	stack   *trace.Stack
	blocker *blocker // if it waited for a lock
	what    trace.Activity
	why     report.Why
}

func (s *span) length() time.Duration { return s.end - s.begin }

// overlap is negative for spans that lie apart.
func (s *span) overlap(begin, end time.Duration) time.Duration {
	return min(s.end, end) - max(s.begin, begin)
}

// spentIn returns the part of its time that lies between two moments.
func (s *span) spentIn(begin, end time.Duration) time.Duration {
	switch overlap := s.overlap(begin, end); {
	case overlap == s.length():
		return s.spent
	case overlap <= 0:
		return 0
	case s.spent == s.length():
		return overlap
	default:
		return time.Duration(float64(s.spent) * float64(overlap) / float64(s.length()))
	}
}

// A timed is all that one event says of a span.
type timed struct {
	span
	pid, tid int
	delay    trace.Delay
	detail
	// concurrent says that it is no one stretch of a thread's time, so that nothing lies inside it.
	concurrent bool
}

// detail is what only the ranking shows of a span.
type detail struct {
	mapping    string
	verb       trace.Verb
	cause      trace.Cause
	unfinished bool
}

// latest keeps the times of a damaged recording from overflowing.
const latest = time.Duration(1 << 60)

func (t *timed) began(head trace.Header, d time.Duration, what trace.Activity, stack *trace.Stack) {
	t.pid, t.tid, t.what, t.stack, t.count = head.PID, head.TID, what, stack, 1
	t.begin, t.spent = min(max(head.Time, -latest), latest), min(max(d, 0), latest)
	t.end = t.begin + t.spent
}

func (t *timed) ended(head trace.Header, d time.Duration, what trace.Activity, stack *trace.Stack) {
	t.began(head, d, what, stack)
	t.begin, t.end = t.begin-t.spent, t.begin
}

// read fills t in, and reports whether the event took time. b is the event's buffer, or nil.
func (t *timed) read(event trace.Event, b *ledger.Buffer, start *trace.Start) bool {
	switch e := event.(type) {
	case *trace.Fault:
		t.began(e.Header, e.Duration, trace.ActivityFault, e.Stack)
		t.delay, t.detail = e.Delay, detail{e.Mapping, e.Verb, e.Cause, e.Unfinished}
		return start.Latency || e.Duration > 0
	case *trace.Wait: // its Fault takes its place, if the report is not made before that comes
		t.ended(e.Header, e.Duration, trace.ActivityFault, e.Stack)
		t.delay, t.detail = e.Delay, detail{mapping: e.Mapping, verb: e.Verb, unfinished: true}
		return !e.Over
	case *trace.Flood:
		t.began(e.Header, e.Length, trace.ActivityFault, e.Stack)
		t.spent, t.count, t.concurrent = min(max(e.Duration, 0), t.spent), e.Faults, true
	case *trace.AdviceTally:
		t.began(e.Header, e.Length, trace.ActivityMadvise, nil)
		t.spent, t.count, t.concurrent = min(max(e.Duration, 0), latest), e.Calls, true
		return e.Calls > 0
	case *trace.Operation:
		t.began(e.Header, e.Duration, e.Activity, e.Stack)
		t.delay = e.Delay
	case *trace.Control:
		t.ended(e.Header, e.Duration, e.Activity(), e.Stack)
		t.delay, t.unfinished = e.Delay, e.Unfinished && !e.Killed
	case *trace.DeviceFault:
		t.ended(e.Header, e.Duration, trace.ActivityDeviceFault, nil)
		if t.concurrent = e.TID == 0; b != nil {
			t.stack = b.Stack
		}
		return !e.Prefetch
	case *trace.Pin: // a Control takes its place, if the trace has those
		t.ended(e.Header, e.Duration, trace.ActivityRegister, e.Stack)
		return e.Duration > 0
	default:
		return !start.Operations && t.readOlder(event)
	}
	return true
}

// readOlder takes what a recording without [trace.Operation] says of its calls.
func (t *timed) readOlder(event trace.Event) bool {
	switch e := event.(type) {
	case *trace.Advise:
		t.ended(e.Header, e.Duration, trace.ActivityOf(e.Call), e.Stack)
		// Each range of one call has the call's end, and an equal share of its time.
		t.concurrent = e.Call == trace.CallProcessMadvise
	case *trace.Populate:
		t.ended(e.Header, e.Duration, trace.ActivityOf(e.Call), nil)
		return e.Call != trace.CallProcessMadvise
	case *trace.Process:
		t.ended(trace.Header{Time: e.Time, PID: e.Parent, TID: e.TID}, e.Duration, trace.ActivityFork, e.Stack)
	}
	return t.spent > 0
}
