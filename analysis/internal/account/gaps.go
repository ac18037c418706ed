package account

import (
	"time"

	"qtrace/trace"
)

// A fault is timed inside the kernel's handler. The way in and out, and the probes, lie in the gap
// between two faults, and take about as long as a short fault itself.

// runGap is the longest gap between two faults of one run, as it is in a flood.
const runGap = time.Millisecond

// untimed returns the part of the gaps between some faults that the faults themselves took. cost is
// [trace.Start.FaultCost]. Gaps that leave no room for other work count whole. Of longer ones, only
// as much counts as every fault needs.
func untimed(sum time.Duration, gaps uint64, cost time.Duration, afterStack bool) time.Duration {
	if sum <= 0 || cost <= 0 || cost > runGap || gaps == 0 {
		return 0
	}
	limit := cost * 3 / 2
	if afterStack { // which is copied once the fault has ended
		limit *= 2
	}
	if uint64(sum)/gaps <= uint64(limit) {
		return sum
	}
	return cost / 2 * time.Duration(gaps)
}

// addGaps gives s, the span of an event, the untimed part of its faults.
func (t *thread) addGaps(s *span, event trace.Event, cost time.Duration) {
	switch e := event.(type) {
	case *trace.Flood:
		s.untimed = untimed(s.length()-s.spent, max(s.count, 1)-1, cost, false)
	case *trace.Fault:
		if n := len(t.pending); n > 0 && t.pending[n-1].what == trace.ActivityFault && s.begin-t.until <= runGap {
			s.untimed = untimed(s.begin-t.until, 1, cost, t.hadStack)
			s.begin -= s.untimed
		}
		t.hadStack = e.Stack != nil
	}
	s.spent += s.untimed
}
