package output

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"qtrace/internal/layout"
	bounds "qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

const maxLanes = 12

// A lane is the track of one thread, or of all that have none of their own.
type lane struct {
	Name, Total string
	Shapes      []shape
	Marks       []findingMark
}

// A shape is all the time of one class in a lane. A step is 1 wide, and 100 high if all of it was lost.
type shape struct{ Class, Path string }

type findingMark struct {
	Left, Width float64
	Tone        layout.Tone
}

// An activityClass is the activities that have one colour.
type activityClass struct{ Name, Label string }

var activityClasses = []activityClass{
	{"fault", "faults"}, {"device", "device faults"}, {"register", "registrations"}, {"control", "queue calls"},
	{"fork", "forks"}, {"scan", "NUMA scans"}, {"call", "memory calls"},
}

var classNames = map[trace.Activity]string{
	trace.ActivityFault: "fault", trace.ActivityDeviceFault: "device", trace.ActivityRegister: "register", trace.ActivityDeregister: "register",
	trace.ActivityCreate: "control", trace.ActivityModify: "control", trace.ActivityDestroy: "control",
	trace.ActivityFork: "fork", trace.ActivityNUMAScan: "scan",
}

func classOf(what trace.Activity) string { return cmp.Or(classNames[what], "call") }

func legendOf(sides [][]report.TimeRow) []activityClass {
	used := map[string]bool{}
	for _, rows := range sides {
		for i := range rows {
			used[classOf(rows[i].What)] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(activityClasses), func(c activityClass) bool { return !used[c.Name] })
}

// timeRows sets the lanes' step, and returns the rows of each report in steps of that length.
func (s *scale) timeRows(reports []*report.Report) [][]report.TimeRow {
	s.laneStep = time.Millisecond
	for _, r := range reports {
		s.laneStep = max(s.laneStep, r.Time.Step, r.BufferTimeline.Step)
	}
	for s.length/s.laneStep >= bounds.TimeSteps {
		s.laneStep *= 2
	}
	for ; ; s.laneStep *= 2 {
		sides, count := make([][]report.TimeRow, len(reports)), 0
		for side, r := range reports {
			if len(r.Time.Rows) == 0 {
				sides[side] = s.rowsOfDelays(r)
			}
			for i := range r.Time.Rows {
				sides[side] = append(sides[side], r.Time.Rows[i].Moved(r.Time.Step, 0, s.laneStep))
				count += len(sides[side][i].Slices)
			}
		}
		if count <= bounds.TimeSlices || s.laneStep > s.length/2 { // which bounds the page's size
			return sides
		}
	}
}

// rowsOfDelays draws what a saved JSON report has: only its longest delays.
func (s *scale) rowsOfDelays(r *report.Report) []report.TimeRow {
	var rows []report.TimeRow
	for _, d := range r.Time.Longest {
		row := report.TimeRow{Thread: d.Thread, What: d.What, CallSite: d.CallSite, Why: d.Why, Spent: report.Spent{Count: 1, Total: d.Within, Worst: d.Within}}
		began := d.Time.Sub(r.Start)
		from, to := max(began, 0), min(began+d.Duration, s.length)
		for count := uint64(1); from < to; count = 0 {
			step := from / s.laneStep
			part := min(s.laneStep-from%s.laneStep, to-from)
			row.Slices = append(row.Slices, report.TimeSlice{
				Step: int(step), Spent: report.Spent{Count: count, Total: part, Worst: d.Duration}, WorstAt: began, Blocker: d.Blocker,
			})
			from += part
		}
		rows = append(rows, row)
	}
	return rows
}

// threadID identifies a thread, whatever it was called at the time.
type threadID struct {
	owner
	tid int
}

func idOf(t report.Thread) threadID { return threadID{owner{t.Host, t.Rank, t.PID}, t.TID} }

func threadOfFinding(f *report.Finding) threadID {
	return threadID{owner{f.Host, f.Rank, f.PID}, f.TID}
}

type busyThread struct {
	report.Thread
	total      time.Duration
	hasFinding bool
}

// busyThreads returns the rows of lanes, with a thread or nil for each report, and whether any thread got none.
func busyThreads(reports []*report.Report, rows [][]report.TimeRow) (busy [][]*busyThread, others bool) {
	lists := make([][]*busyThread, len(reports))
	for side, r := range reports {
		byID := map[threadID]*busyThread{}
		for i := range rows[side] {
			if row := &rows[side][i]; row.PID != 0 {
				if byID[idOf(row.Thread)] == nil {
					byID[idOf(row.Thread)] = &busyThread{Thread: row.Thread}
					lists[side] = append(lists[side], byID[idOf(row.Thread)])
				}
				byID[idOf(row.Thread)].total += row.Total
			}
		}
		for i := range r.Findings {
			if t := byID[threadOfFinding(&r.Findings[i])]; t != nil {
				t.hasFinding = true
			}
		}
		// Threads of one name are paired in the order in which they were made.
		slices.SortStableFunc(lists[side], func(x, y *busyThread) int { return cmp.Or(cmp.Compare(x.PID, y.PID), cmp.Compare(x.TID, y.TID)) })
	}
	aligned := alignRows(lists, func(t *busyThread) report.Thread {
		return report.Thread{Rank: t.Rank, Name: t.Name, TID: min(t.TID, 1)}
	})
	weigh := func(row []*busyThread) (most time.Duration, findings int) {
		for _, t := range row {
			if t != nil && t.hasFinding {
				findings = 1
			}
			if t != nil {
				most = max(most, t.total)
			}
		}
		return most, findings
	}
	slices.SortStableFunc(aligned, func(x, y []*busyThread) int {
		mostX, _ := weigh(x)
		mostY, _ := weigh(y)
		return cmp.Compare(mostY, mostX)
	})
	busy = slices.DeleteFunc(slices.Clone(aligned), func(row []*busyThread) bool {
		most, findings := weigh(row)
		busiest, _ := weigh(aligned[0])
		return findings == 0 && most < min(negligible, busiest/100)
	})
	// The second half of the lanes goes first to threads that have a finding.
	slices.SortStableFunc(busy[min(len(busy), maxLanes/2):], func(x, y []*busyThread) int {
		_, findingsX := weigh(x)
		_, findingsY := weigh(y)
		return cmp.Compare(findingsY, findingsX)
	})
	busy, _ = first(busy, maxLanes)
	return busy, len(busy) < len(aligned)
}

// lanes gives the threads of one report their lanes. The last is for all the others.
type lanes struct {
	report *report.Report
	list   []lane
	byID   map[threadID]int
	// crowded says that the last lane is shown even if it is empty, as it is not on the other side.
	crowded bool
}

func newLanes(r *report.Report, threads [][]*busyThread, side int, crowded bool) *lanes {
	l := &lanes{report: r, byID: map[threadID]int{}, crowded: crowded}
	for i, row := range threads {
		name := "not in this run"
		if t := row[side]; t != nil {
			name, l.byID[idOf(t.Thread)] = threadName(r, t.Thread), i
		}
		l.list = append(l.list, lane{Name: name})
	}
	l.list = append(l.list, lane{Name: "other threads"})
	return l
}

func (l *lanes) of(thread threadID) int {
	if at, ok := l.byID[thread]; ok {
		return at
	}
	return len(l.list) - 1
}

func (l *lanes) draw(s *scale, rows []report.TimeRow) []lane {
	lost, totals := make([]map[int]map[string]time.Duration, len(l.list)), make([]time.Duration, len(l.list))
	for i := range rows {
		at, class := l.of(idOf(rows[i].Thread)), classOf(rows[i].What)
		if totals[at] += rows[i].Total; lost[at] == nil {
			lost[at] = map[int]map[string]time.Duration{}
		}
		for _, slice := range rows[i].Slices {
			if lost[at][slice.Step] == nil {
				lost[at][slice.Step] = map[string]time.Duration{}
			}
			lost[at][slice.Step][class] += slice.Total
		}
	}
	drawn := slices.Clone(l.list)
	for i := range drawn {
		drawn[i].Total, drawn[i].Shapes = cmp.Or(elapsed(totals[i]), "0"), shapesOf(lost[i], s.laneStep)
	}
	for i := range l.report.Findings {
		if f := &l.report.Findings[i]; !f.First.IsZero() {
			left, own := s.place(f.First.Sub(l.report.Start)), &drawn[l.of(threadOfFinding(f))]
			own.Marks = slices.Insert(own.Marks, 0, findingMark{left, max(0, s.place(f.Last.Sub(l.report.Start))-left), severityTone(f.Severity)})
		}
	}
	if others := drawn[len(drawn)-1]; !l.crowded && len(others.Shapes)+len(others.Marks) == 0 {
		return drawn[:len(drawn)-1]
	}
	return drawn
}

// shapesOf stacks the classes of each step. The height goes by the square root
// of the time, and has a least value, so that one short fault shows beside a long fork.
func shapesOf(lost map[int]map[string]time.Duration, step time.Duration) []shape {
	const least = 12
	paths := map[string]*strings.Builder{}
	for _, at := range slices.Sorted(maps.Keys(lost)) {
		var all time.Duration
		for _, spent := range lost[at] {
			all += max(spent, 1)
		}
		height, floor := 100*math.Sqrt(min(1, float64(all)/float64(step))), 100
		spare := max(0, height-least*float64(len(lost[at])))
		for _, class := range activityClasses {
			if spent, ok := lost[at][class.Name]; ok {
				if paths[class.Name] == nil {
					paths[class.Name] = new(strings.Builder)
				}
				own := least + int(spare*float64(max(spent, 1))/float64(max(all, 1)))
				fmt.Fprintf(paths[class.Name], "M%d %dh1v-%dh-1z", at, floor, own)
				floor -= own
			}
		}
	}
	var shapes []shape
	for _, class := range activityClasses {
		if path := paths[class.Name]; path != nil {
			shapes = append(shapes, shape{class.Name, path.String()})
		}
	}
	return shapes
}
