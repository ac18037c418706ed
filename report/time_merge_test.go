package report

import (
	"testing"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

func TestAJobsLanesAreBoundedAndKeepAllTime(t *testing.T) {
	const ranks, steps = 1000, 500
	var busy []TimeSlice
	for step := range steps {
		busy = append(busy, TimeSlice{Step: step, Spent: Spent{Count: 1, Total: time.Microsecond}})
	}
	var m Merger
	for rank := range ranks {
		row := TimeRow{Thread: Thread{Rank: rank, PID: 1}, What: trace.ActivityFault, Spent: Spent{Total: steps * time.Microsecond}, Slices: busy}
		m.Add(&Report{Rank: rank, Duration: steps * time.Millisecond, Time: NewTimeAccount(time.Millisecond, []TimeRow{row})})
	}
	account := m.Report().Time
	var count int
	var total time.Duration
	for _, row := range account.Rows {
		for _, slice := range row.Slices {
			count, total = count+1, total+slice.Total
		}
	}
	if want := ranks * steps * time.Microsecond; count > 8*limits.TimeSlices || total != want || account.Total != want {
		t.Errorf("%d slices have %v of %v, want %v", count, total, account.Total, want)
	}
}
