package output

import (
	"fmt"
	"slices"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
)

// A timeline is the tracks of one report on a time axis.
type timeline struct {
	Ticks   []tick
	Covered float64 // the percentage of the axis that this trace lasted

	Bars     []bar
	BarWidth float64
	Faults   string
	Peak     string

	Pinned     []pinnedBar
	PinnedPeak string

	Lanes  []lane
	Steps  float64 // of the lanes, in the whole axis
	Legend []activityClass
	Data   string // for the script, as JSON
}

type tick struct {
	Left  float64
	Label string
}

// A bar's heights are percentages of the tallest.
type bar struct {
	Datapath, Setup, Other float64
	Tip                    string
}

type pinnedBar struct {
	Height, Width float64
	Tip           string
}

// A scale is what the timelines of one page have in common.
type scale struct {
	length   time.Duration
	barStep  time.Duration
	laneStep time.Duration
	faults   uint64 // in the tallest bar
	pinned   uint64
	relative bool // the axis has times since the start, since the traces have different clocks
}

// timelinesOf returns nil for each report if none has anything to draw.
func timelinesOf(reports []*report.Report) []*timeline {
	s := scale{length: time.Millisecond, barStep: time.Millisecond, relative: len(reports) > 1}
	for _, r := range reports {
		s.length, s.barStep, s.pinned = max(s.length, r.Duration), max(s.barStep, r.Timeline.Step), max(s.pinned, r.Pinned.Peak())
	}
	for _, r := range reports {
		for _, b := range s.buckets(r) {
			s.faults = max(s.faults, b.Datapath+b.Setup+b.Other)
		}
	}
	rows := s.timeRows(reports)
	timelines := make([]*timeline, len(reports))
	threads, crowded := busyThreads(reports, rows)
	if s.faults == 0 && s.pinned == 0 && len(threads) == 0 {
		return timelines
	}
	for side, r := range reports {
		t := &timeline{Ticks: s.ticks(r.Start), Covered: s.place(r.Duration), Steps: float64(s.length) / float64(s.laneStep), Legend: legendOf(rows)}
		s.drawFaults(t, r)
		s.drawPinned(t, r)
		lanes := newLanes(r, threads, side, crowded)
		t.Lanes, t.Data = lanes.draw(&s, rows[side]), pageDataOf(r, &s, rows[side], lanes)
		timelines[side] = t
	}
	return timelines
}

// place returns where on the axis a time since the start lies, as a percentage.
func (s *scale) place(t time.Duration) float64 {
	return float64(int64(1e6*float64(min(max(t, 0), s.length))/float64(s.length))) / 1e4
}

// buckets returns the faults of r in steps of the common length.
func (s *scale) buckets(r *report.Report) []report.Bucket {
	var wider []report.Bucket
	for i, b := range r.Timeline.Buckets {
		if at := int(float64(i) * float64(max(0, r.Timeline.Step)) / float64(s.barStep)); at >= len(wider) {
			wider = append(wider, report.Bucket{})
		}
		sum := &wider[len(wider)-1]
		*sum = report.Bucket{Setup: sum.Setup + b.Setup, Datapath: sum.Datapath + b.Datapath, Other: sum.Other + b.Other, Stall: sum.Stall + b.Stall}
	}
	return wider
}

func (s *scale) drawFaults(t *timeline, r *report.Report) {
	// A single fault in the data path must show beside a million others.
	height := func(faults uint64) float64 { return max(percent(faults, s.faults), 2*float64(min(faults, 1))) }
	var all uint64
	for i, b := range s.buckets(r) {
		all += b.Datapath + b.Setup + b.Other
		t.Bars = append(t.Bars, bar{height(b.Datapath), height(b.Setup), height(b.Other), fmt.Sprintf(
			"%s, for %s\n%s datapath, %s setup, %s other%s", r.Start.Add(s.barStep*time.Duration(i)).Format(windowFormat), layout.Duration(s.barStep),
			layout.Count(b.Datapath), layout.Count(b.Setup), layout.Count(b.Other), when(b.Stall > 0, "; stalled "+elapsed(b.Stall)))})
	}
	t.BarWidth, t.Faults = s.place(s.barStep), layout.Count(all)
	t.Peak = layout.Plural(s.faults, "fault") + " in " + layout.Duration(s.barStep)
}

func (s *scale) drawPinned(t *timeline, r *report.Report) {
	if s.pinned == 0 {
		return
	}
	t.PinnedPeak = layout.Bytes(r.Pinned.Peak())
	for i, bytes := range r.Pinned.Bytes {
		t.Pinned = append(t.Pinned, pinnedBar{
			max(percent(bytes, s.pinned), 4*float64(min(bytes, 1))), s.place(r.Pinned.Step),
			r.Start.Add(r.Pinned.Step*time.Duration(i)).Format(windowFormat) + "\n" + layout.Bytes(bytes) + " pinned at most",
		})
	}
}

// tickSteps are the round intervals of a clock.
var tickSteps = []time.Duration{
	time.Millisecond, 2 * time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 20 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 200 * time.Millisecond, 500 * time.Millisecond, time.Second, 2 * time.Second, 5 * time.Second,
	10 * time.Second, 15 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute,
	15 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day,
}

const day = 24 * time.Hour

func sinceMidnight(t time.Time) time.Duration {
	hour, minute, second := t.Clock()
	return time.Duration((hour*60+minute)*60+second)*time.Second + time.Duration(t.Nanosecond())
}

func (s *scale) ticks(start time.Time) []tick {
	const most = 7
	step := (s.length / most).Truncate(day) + day
	if at := slices.IndexFunc(tickSteps, func(step time.Duration) bool { return s.length/step < most }); at >= 0 {
		step = tickSteps[at]
	}
	format := time.TimeOnly
	if step < time.Second {
		format = windowFormat
	} else if s.length > day {
		format = "Jan 2 15:04"
	}
	offset := (step - sinceMidnight(start)%step) % step
	if s.relative {
		offset = 0
	}
	var ticks []tick
	for i := range most {
		at := offset + time.Duration(i)*step
		if at < 0 || at > s.length {
			break
		}
		label := start.Add(at).Format(format)
		if s.relative {
			label = "+" + at.String()
		}
		ticks = append(ticks, tick{s.place(at), label})
	}
	return ticks
}
