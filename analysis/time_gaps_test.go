package analysis

import (
	"testing"
	"time"

	"qtrace/trace"
)

func TestGapsBetweenFaultsAreTheirTime(t *testing.T) {
	// Ten faults of 1 µs each.
	faults := func(gap time.Duration, stack *trace.Stack) func(timedStream) {
		return func(s timedStream) {
			for i := range 10 {
				s.fault(1, ms+time.Duration(i)*(us+gap), us).Stack = stack
			}
		}
	}
	flood := func(gap time.Duration) func(timedStream) {
		return func(s timedStream) {
			place(s, 1, ms, &trace.Flood{Faults: 10, Duration: 10 * us, Length: 10*us + 9*gap})
		}
	}
	for _, c := range []struct {
		name        string
		events      func(timedStream)
		cost, total time.Duration
	}{
		{"an older recording", faults(us, nil), 0, 10 * us},
		{"a damaged one", faults(us, nil), time.Hour, 10 * us},
		{"back to back", faults(3*us, nil), 2 * us, 37 * us},
		{"work between them", faults(5*us, nil), 2 * us, 19 * us},
		{"stacks between them", faults(5*us, touching), 2 * us, 55 * us},
		{"far apart", faults(2*ms, nil), 2 * us, 10 * us},
		{"a flood", flood(3 * us), 2 * us, 37 * us},
		{"a flood with work in it", flood(5 * us), 2 * us, 19 * us},
		{"an older flood", flood(3 * us), 0, 10 * us},
		{"two threads", func(s timedStream) { s.fault(1, ms, us); s.fault(2, ms+2*us, us) }, 2 * us, 2 * us},
		{"after a call", func(s timedStream) { s.call(1, ms, us, trace.ActivityFork, "f"); s.fault(1, ms+2*us, us) }, 2 * us, 2 * us},
		{"inside a call", func(s timedStream) {
			faults(us, nil)(s)
			s.register(1, ms-us, 30*us)
		}, 2 * us, 30 * us},
	} {
		s := newTimedStream()
		s.start.FaultCost = c.cost
		c.events(s)
		a := s.account(t, Options{})
		equal(t, c.name, a.Total, c.total)
		for _, total := range a.Totals {
			if total.What == trace.ActivityFault {
				equal(t, c.name+": the worst fault", total.Worst, us)
			}
		}
	}
}
