package account

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// A table sums up spans by thread, activity, call site and reason, and over time.
type table struct {
	from, to time.Duration // the window
	step     time.Duration // 0 if no slices are kept
	rows     []*row        // in order of appearance
	byKey    map[rowKey]*row
	slices   int

	// A thread's spans mostly follow one another in one row.
	last      *row
	lastStack *trace.Stack
}

type rowKey struct {
	thread *thread // nil for the threads that are folded
	site   string
	what   trace.Activity
	why    report.Why
}

type row struct {
	rowKey
	report.Spent
	slices []report.TimeSlice
}

// has reports whether any of s lies in the window.
func (t *table) has(s *span) bool { return s.overlap(t.from, t.to) >= min(1, s.length()) }

func (t *table) add(owner *thread, s *span) {
	r := t.last
	if r == nil || r.thread != owner || t.lastStack != s.stack || r.what != s.what || r.why != s.why {
		if len(t.rows) >= limits.TimeRows {
			t.fold()
		}
		r = t.row(rowKey{owner, s.stack.CallSite(), s.what, s.why})
		t.last, t.lastStack = r, s.stack
	}
	spent := report.Spent{Count: s.count, Total: s.spentIn(t.from, t.to)}
	worst := s.length() - s.untimed
	if s.count > 1 {
		worst = (s.spent - s.untimed) / time.Duration(min(s.count, uint64(latest)))
		if spent.Total < s.spent {
			spent.Count = uint64(float64(s.count)*float64(spent.Total)/float64(s.spent) + 0.5)
		}
	}
	spent.Worst = min(worst, spent.Total)
	r.Add(spent)
	if t.step > 0 {
		t.spread(r, s, spent.Count, worst)
	}
}

func (t *table) row(key rowKey) *row {
	r := t.byKey[key]
	if r == nil {
		r = &row{rowKey: key}
		t.byKey[key], t.rows = r, append(t.rows, r)
	}
	return r
}

// spread adds s to each step that it lasts through.
func (t *table) spread(r *row, s *span, count uint64, worst time.Duration) {
	begin, end := max(s.begin, t.from, 0), max(min(s.end, t.to), 0)
	origin := max(t.from, 0)
	for end-origin >= t.step*limits.TimeSteps || t.slices >= limits.TimeSlices && t.step < latest/limits.TimeSteps {
		t.widen()
		if t.step >= latest/limits.TimeSteps {
			break
		}
	}
	slice := report.TimeSlice{Step: int((begin - origin) / t.step), WorstAt: s.begin - origin, Spent: report.Spent{Count: count, Worst: worst}}
	if s.count == 1 {
		slice.WorstAt += s.untimed
	}
	if s.blocker != nil {
		slice.Blocker = &s.blocker.Blocker
	}
	for {
		next := origin + time.Duration(slice.Step+1)*t.step
		slice.Total = s.spentIn(begin, min(next, end))
		t.put(r, slice)
		if next >= end {
			return
		}
		begin, slice.Step, slice.Count = next, slice.Step+1, 0
	}
}

func (t *table) put(r *row, slice report.TimeSlice) {
	at := len(r.slices)
	for at > 0 && r.slices[at-1].Step > slice.Step {
		at--
	}
	if at > 0 && r.slices[at-1].Step == slice.Step {
		r.slices[at-1].Add(slice)
		return
	}
	r.slices = slices.Insert(r.slices, at, slice)
	t.slices++
}

// widen doubles the step.
func (t *table) widen() {
	t.step, t.slices = 2*t.step, 0
	for _, r := range t.rows {
		old := r.slices
		r.slices = nil
		for _, slice := range old {
			slice.Step /= 2
			t.put(r, slice)
		}
	}
}

// fold makes room: the half of the rows with least time lose their thread, and
// their call site too if that is not enough.
func (t *table) fold() {
	rows := slices.SortedStableFunc(slices.Values(t.rows), func(x, y *row) int { return cmp.Compare(y.Total, x.Total) })
	t.rows, t.byKey, t.slices, t.last = nil, map[rowKey]*row{}, 0, nil
	for i, old := range rows {
		key := old.rowKey
		if i >= len(rows)/2 {
			if key.thread = nil; t.byKey[key] == nil && len(t.rows) >= len(rows)*3/4 {
				key.site = ""
			}
		}
		r := t.row(key)
		r.Add(old.Spent)
		for _, slice := range old.slices {
			t.put(r, slice)
		}
	}
}

// forget drops the rows of the threads that gone holds for.
func (t *table) forget(gone func(*thread) bool) {
	t.last = nil
	t.rows = slices.DeleteFunc(t.rows, func(r *row) bool {
		if r.thread == nil || !gone(r.thread) {
			return false
		}
		delete(t.byKey, r.rowKey)
		t.slices -= len(r.slices)
		return true
	})
}

func (t *table) clone() *table {
	clone := *t
	clone.rows, clone.byKey, clone.last = nil, make(map[rowKey]*row, len(t.rows)), nil
	for _, old := range t.rows {
		r := clone.row(old.rowKey)
		r.Spent, r.slices = old.Spent, slices.Clone(old.slices)
	}
	return &clone
}
