package account

import (
	"slices"
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/trace"
)

const (
	maxPending = 16
	maxMarks   = 16
)

// A thread holds its latest spans back, because a call is reported after what happened inside it.
type thread struct {
	process *ledger.Process
	tid     int
	name    string
	pending []span
	until   time.Duration // the latest end of any span
	// marks say how much of its time had been counted at earlier moments. The last is for all of it.
	marks []mark

	// The last fault that had a call site, and the later ones that went on from it.
	runStack   *trace.Stack
	runAddress uint64
	runFaults  int
	hadStack   bool // the last fault had one of its own
}

type mark struct{ until, counted time.Duration }

// makeRoom takes from s and from the pending spans the time that they have in common. The
// longer of two keeps it. It reports whether s is still to be counted.
func (t *thread) makeRoom(s *span) bool {
	for i := range slices.Backward(t.pending) {
		old := &t.pending[i]
		overlap := s.overlap(old.begin, old.end)
		switch {
		case overlap < 0 || overlap == 0 && (old.end == s.begin || old.begin == s.end):
		case old.length() > s.length() && 2*overlap >= s.length():
			return false
		case old.length() > s.length():
			s.spent = max(0, s.spent-overlap)
		case 2*overlap >= old.length():
			if s.stack == nil && s.what == old.what {
				s.stack = old.stack
			}
			t.pending = slices.Delete(t.pending, i, i+1)
		default:
			old.spent = max(0, old.spent-overlap)
		}
	}
	s.spent = max(0, s.spent-t.countedWithin(s))
	return true
}

// countedWithin returns at least the time of the spans inside s that are no longer pending.
func (t *thread) countedWithin(s *span) time.Duration {
	if len(t.marks) == 0 {
		return 0
	}
	last, before := t.marks[len(t.marks)-1], time.Duration(0)
	for _, m := range t.marks {
		if m.until <= s.begin {
			before = m.counted
		}
	}
	return max(0, min(last.counted-before, last.until-s.begin))
}

// count moves the n oldest pending spans into the table.
func (t *thread) count(n int, into *table) {
	var m mark
	if len(t.marks) > 0 {
		m = t.marks[len(t.marks)-1]
	}
	for i := range t.pending[:n] {
		s := &t.pending[i]
		into.add(t, s)
		m = mark{max(m.until, s.end), m.counted + s.spent}
	}
	t.pending = slices.Delete(t.pending, 0, n)
	if len(t.marks) == maxMarks {
		for i := range maxMarks / 2 {
			t.marks[i] = t.marks[2*i]
		}
		t.marks = t.marks[:maxMarks/2]
	}
	t.marks = append(t.marks, m)
}

// stackOf gives a fault that had no budget for a stack that of the last sample, as long as
// the faults since then have come in quick succession or on neighbouring pages.
func (t *thread) stackOf(e *trace.Fault, pageSize uint64) *trace.Stack {
	const soon, nearPages, maxRun = time.Millisecond, 16, 1024 // one fault in 256 is a sample
	near := max(e.Address, t.runAddress)-min(e.Address, t.runAddress) <= nearPages*pageSize
	if t.runFaults++; e.Stack != nil || t.runFaults > maxRun || e.Time-t.until > soon && !near {
		t.runStack, t.runFaults = e.Stack, 0
	}
	t.runAddress = e.Address
	return t.runStack
}
