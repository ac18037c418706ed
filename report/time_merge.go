package report

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/limits"
)

// timeMerger adds up the lists, which a saved JSON report has too, and keeps the
// rows that have most time for the pictures.
type timeMerger struct {
	sums    timeSums
	longest []Delay
	unseen  []string
	rows    []placedRow
}

// A placedRow waits until the earliest start of all traces is known.
type placedRow struct {
	*TimeRow
	start time.Time
	step  time.Duration
}

func mergeTime(*sharedRemarks) sectionMerger {
	m := new(timeMerger)
	return sectionMerger{m.add, m.fill}
}

func (m *timeMerger) add(r *Report) {
	a := &r.Time
	for _, t := range a.Totals {
		m.sums.totals.add(t.What, t.Spent)
	}
	for _, t := range a.Threads {
		m.sums.threads.add(t.Thread, t.Spent)
	}
	for _, t := range a.CallSites {
		m.sums.sites.add(siteKey{t.CallSite, t.What}, t.Spent)
	}
	for _, t := range a.Reasons {
		m.sums.reasons.add(reasonKey{t.Why, t.What}, t.Spent)
	}
	if len(m.sums.threads)+len(m.sums.sites) > 4*limits.TimeRows {
		m.sums.trim(limits.TimeRows)
	}
	for _, text := range a.Unseen {
		m.unseen = limits.AppendNew(m.unseen, text)
	}
	m.longest = append(m.longest, a.Longest...)
	slices.SortStableFunc(m.longest, Delay.Compare)
	m.longest = m.longest[:min(len(m.longest), limits.Delays)]
	for i := range a.Rows {
		m.rows = append(m.rows, placedRow{new(a.Rows[i]), r.Start, max(a.Step, time.Millisecond)})
	}
	if len(m.rows) > 2*limits.TimeRows {
		slices.SortStableFunc(m.rows, func(x, y placedRow) int { return cmp.Compare(y.Total, x.Total) })
		m.rows = slices.Delete(m.rows, limits.TimeRows, len(m.rows))
	}
	for m.sliceCount() > 8*limits.TimeSlices {
		for i := range m.rows {
			row := &m.rows[i]
			row.TimeRow, row.step = new(row.Moved(row.step, 0, 2*row.step)), 2*row.step
		}
	}
}

func (m *timeMerger) sliceCount() (count int) {
	for _, row := range m.rows {
		count += len(row.Slices)
	}
	return count
}

func (m *timeMerger) fill(merged *Report) {
	a := m.sums.account()
	a.Longest, a.Unseen, a.Step = listOf(m.longest), listOf(m.unseen), time.Millisecond
	for _, row := range m.rows {
		a.Step = max(a.Step, row.step)
	}
	for merged.Duration/a.Step >= limits.TimeSteps {
		a.Step *= 2
	}
	a.Rows = make([]TimeRow, len(m.rows))
	for i, row := range m.rows {
		a.Rows[i] = row.Moved(row.step, row.start.Sub(merged.Start), a.Step)
	}
	merged.Time = a
}

// Moved returns a copy of r, whose slices are of length step, on a time axis that
// begins earlier by offset and has steps of length wider.
func (r *TimeRow) Moved(step, offset, wider time.Duration) TimeRow {
	moved := *r
	moved.Slices = nil
	for _, slice := range r.Slices {
		slice.Step = int((offset + time.Duration(slice.Step)*step + step/2) / wider)
		slice.WorstAt += offset
		if last := len(moved.Slices) - 1; last >= 0 && moved.Slices[last].Step == slice.Step {
			moved.Slices[last].Add(slice)
		} else {
			moved.Slices = append(moved.Slices, slice)
		}
	}
	return moved
}
