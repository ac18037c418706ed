package output

import (
	"cmp"
	"encoding/json"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
)

// pageData is what the script needs to say what lies under the pointer, and to
// make the tables of a span. Times are nanoseconds since the report's start.
type pageData struct {
	Clock  time.Duration `json:"clock"` // of the start, since midnight
	From   time.Duration `json:"from"`  // of the start, since that of the trace
	Length time.Duration `json:"length"`
	Step   time.Duration `json:"step"`
	// Partial says that the rows lack some of the time, so that their sums would mislead.
	Partial  bool          `json:"partial"`
	Rows     []pageRow     `json:"rows"`
	Delays   []pageDelay   `json:"delays"`
	Findings []pageFinding `json:"findings"`
	// Buffers is null if the report does not have their faults over time.
	Buffers []pageBuffer `json:"buffers"`
}

type pageBuffer struct {
	Name  string `json:"name"`
	Owner string `json:"of"`
	// Each slice is its step, its setup and data-path faults, and the stall of the latter.
	Slices [][4]int64 `json:"slices"`
}

func pageBuffersOf(r *report.Report, step time.Duration) []pageBuffer {
	line := &r.BufferTimeline
	if line.Step <= 0 {
		return nil
	}
	buffers, shared := []pageBuffer{}, len(owners(r)) > 1
	for _, row := range line.Rows {
		out := pageBuffer{Name: layout.Printable(row.String()), Owner: when(shared, owner{pid: row.PID}.label(false))}
		if row.Identity == (report.Identity{Kind: row.Kind}) {
			out.Name = "any other " + out.Name
		}
		for _, slice := range row.Slices {
			at := time.Duration(slice.Step) * line.Step / step
			out.Slices = append(out.Slices, [4]int64{int64(at), int64(slice.Setup), int64(slice.Datapath), int64(slice.Stall)})
		}
		buffers = append(buffers, out)
	}
	return buffers
}

type pageRow struct {
	Lane   int    `json:"lane"`
	Thread string `json:"thread"`
	What   string `json:"what"`
	Site   string `json:"site"`
	Reason string `json:"reason"`
	// Each slice is its step, count and total, and the duration and start of its worst delay.
	Slices   [][5]int64     `json:"slices"`
	Blockers map[int]string `json:"blockers,omitempty"` // by step
}

// A pageDelay adds to a row's worst delay what only the ranking knows.
type pageDelay struct {
	At      time.Duration `json:"at"`
	Took    time.Duration `json:"took"`
	Thread  string        `json:"thread"`
	What    string        `json:"what"`
	Site    string        `json:"site"`
	Reason  string        `json:"reason"`
	Memory  string        `json:"memory"`
	Blocker string        `json:"blocker"`
	Open    bool          `json:"unfinished"`
}

type pageFinding struct {
	Lane     int           `json:"lane"`
	First    time.Duration `json:"first"`
	Last     time.Duration `json:"last"`
	Severity string        `json:"severity"`
	// Text is also that of its note, by which the script finds the note.
	Text string `json:"text"`
}

func pageDataOf(r *report.Report, s *scale, rows []report.TimeRow, l *lanes) string {
	text := layout.Printable
	data := pageData{
		Clock: sinceMidnight(r.Start), From: r.Scope.From, Length: s.length, Step: s.laneStep,
		Rows: []pageRow{}, Delays: []pageDelay{}, Findings: []pageFinding{}, Buffers: pageBuffersOf(r, s.laneStep),
	}
	var total time.Duration
	for i := range rows {
		row := &rows[i]
		total += row.Total
		out := pageRow{l.of(idOf(row.Thread)), text(threadName(r, row.Thread)), text(row.What.String()), text(row.CallSite), text(reasonName(row.Why)), [][5]int64{}, map[int]string{}}
		for _, slice := range row.Slices {
			out.Slices = append(out.Slices, [5]int64{int64(slice.Step), int64(slice.Count), int64(slice.Total), int64(slice.Worst), int64(slice.WorstAt)})
			if blocker := blockerText(slice.Blocker); blocker != "" {
				out.Blockers[slice.Step] = text(blocker)
			}
		}
		data.Rows = append(data.Rows, out)
	}
	data.Partial = total < r.Time.Total
	for _, d := range r.Time.Longest {
		data.Delays = append(data.Delays, pageDelay{
			d.Time.Sub(r.Start), d.Duration, text(threadName(r, d.Thread)), text(d.What.String()), text(d.CallSite), text(reasonName(d.Why)),
			text(cmp.Or(d.Buffer, fileName(d.Mapping))), text(blockerText(d.Blocker)), d.Unfinished,
		})
	}
	for i := range r.Findings {
		if f := &r.Findings[i]; !f.First.IsZero() {
			data.Findings = append(data.Findings, pageFinding{
				l.of(threadOfFinding(f)), f.First.Sub(r.Start), f.Last.Sub(r.Start), text(f.Severity.String()), text(f.Rule + ": " + f.Message),
			})
		}
	}
	encoded, _ := json.Marshal(data) // it has only numbers and strings
	return string(encoded)
}
