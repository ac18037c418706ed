package top

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"qtrace/internal/layout"
	"qtrace/internal/workloads"
	"qtrace/report"
)

// previewed is how many of its faulting queues and on-demand registrations are shown under a process in the list.
const previewed = 3

// screen is what the user has chosen to see.
type screen struct {
	*snapshot
	order    Order
	reverse  bool
	selected int  // a PID, so that the choice follows its process when rows move
	inside   bool // the selected process's buffers are shown
	scroll   int
	color    bool
	wanted   workloads.Choice
	width    int
	height   int // 0 where there is no terminal: every row, and no cursor
}

// lines draws the screen. It has at most height lines of at most width columns.
func (s *screen) lines() []string {
	processes := sorted(s.processes, s.order, s.reverse)
	at := slices.IndexFunc(processes, func(p *process) bool { return p.pid == s.selected })
	if at < 0 {
		at, s.inside = 0, false
	}
	var body []string
	cursor := -1
	switch {
	case len(processes) == 0:
		body = []string{s.paint(layout.Quiet, "no process to show yet")}
	case s.inside:
		body = s.details(processes[at])
	default:
		body, cursor = s.list(processes, at)
	}
	head := s.header()
	if s.height == 0 {
		return slices.Concat(head, body)
	}
	// The first line of the body, with the titles, stays while the rest scrolls.
	head, body, cursor = append(head, body[0]), body[1:], cursor-1
	room := max(0, s.height-len(head)-1)
	if cursor >= 0 {
		s.scroll = min(cursor, max(s.scroll, cursor-room+1))
	}
	s.scroll = max(0, min(s.scroll, len(body)-room))
	body = body[s.scroll:min(len(body), s.scroll+room)]
	lines := slices.Concat(head, body, make([]string, room-len(body)), []string{s.help()})
	return lines[:min(len(lines), s.height)]
}

func (s *screen) paint(tone layout.Tone, text string) string {
	return tone.Paint(layout.Clip(layout.Printable(text), s.width), s.color)
}

func (s *screen) header() []string {
	r := s.report
	var queues, pinned uint64
	absent := s.wanted
	for _, p := range s.processes {
		queues, pinned, absent = queues+p.queues, pinned+p.pinned, absent.Without(p.workload)
	}
	summary, tone := "no fault in the data path so far", layout.Good
	switch {
	case s.total.faults > 0:
		summary, tone = layout.Plural(s.total.faults, "fault")+" in the data path so far, "+rateText(s.rate)+" a second now", layout.Warning
		if s.total.stall > 0 {
			summary += "; stalled " + layout.Duration(s.total.stall)
		}
	case !r.Complete:
		summary, tone = "no data-path fault was seen, but some may have been missed", layout.Warning
	case r.BlindSpot() != "":
		summary, tone = "no data-path fault was seen, but the trace "+r.BlindSpot(), layout.Warning
	case queues == 0:
		summary, tone = "no queue is live", layout.Strong
	}
	if !absent.IsEmpty() {
		summary, tone = "no process is in "+absent.String()+"; "+summary, layout.Warning
	}
	// A fault is counted when it ends, so one that is stuck shows only as a finding.
	severe := figures{findings: slices.DeleteFunc(slices.Clone(r.Findings), func(f report.Finding) bool { return f.Severity != report.SeverityError })}
	if rules := severe.rules(); rules != "" {
		if tone == layout.Good {
			summary = "no data-path fault has ended so far"
		}
		summary, tone = "error: "+rules+"; "+summary, layout.Bad
	}
	lines := []string{
		s.paint(layout.Plain, "qtrace top on "+r.Host.Name+", "+s.taken.Format(time.TimeOnly)+": "+strings.Join([]string{
			layout.Plural(len(s.processes), "process"), layout.Plural(queues, "queue buffer"), layout.Bytes(pinned) + " pinned",
		}, ", ")),
		s.paint(tone, summary),
	}
	if !r.Complete {
		lines = append(lines, s.paint(layout.Bad, "INCOMPLETE: "+strings.Join(r.Incomplete, "; ")))
	}
	return append(lines, "")
}

// table starts with the name, and then a column that differs between processes and buffers.
func (s *screen) table(name, second string) layout.Table {
	var table layout.Table
	for i, c := range columns {
		if i == len(columns)-1 {
			c.Title = name
		}
		if Order(i) == s.order {
			c.Title += map[bool]string{false: "▾", true: "▴"}[s.reverse]
		}
		table.Columns = append(table.Columns, c.Column)
	}
	table.Columns = arrange(table.Columns, layout.Column{Title: second, Right: true, Optional: true})
	return table
}

func cells(f *figures, name, second string) []layout.Cell {
	var cells []layout.Cell
	for _, c := range columns {
		cells = append(cells, c.cell(f))
	}
	cells[len(cells)-1].Text = name
	return arrange(cells, layout.Cell{Text: second})
}

func arrange[T any](sortable []T, second T) []T {
	last := len(sortable) - 1
	return slices.Concat([]T{sortable[last], second}, sortable[:last])
}

func (s *screen) list(processes []*process, at int) (lines []string, cursor int) {
	table := s.table("process", "queues")
	names := map[int]string{} // of workloads, by the line of their process
	for i, p := range processes {
		if i == at {
			cursor = 1 + len(table.Rows)
		}
		table.Add(cells(&p.figures, p.label(), strconv.FormatUint(p.queues, 10))...)
		if !p.workload.IsZero() {
			names[len(table.Rows)] = p.workload.String()
		}
		faulted := slices.DeleteFunc(slices.Clone(p.buffers), func(b *buffer) bool { return (!b.queue || b.datapath == 0) && b.deviceFaults == 0 })
		for _, b := range sorted(faulted, 0, false)[:min(len(faulted), previewed)] {
			table.Rows = append(table.Rows, layout.Row{Nested: true, Cells: cells(&b.figures, b.name, "")})
		}
	}
	if s.height == 0 {
		return s.withWorkloads(table.Lines(s.width, s.color), names, -1)
	}
	// Reverse video is no colour, and the cursor must show without colour too.
	for i := range table.Rows[cursor-1].Cells {
		table.Rows[cursor-1].Cells[i].Tone = layout.Plain
	}
	lines = table.Lines(s.width, s.color)
	lines[cursor] = layout.Selected.Paint(layout.Pad(lines[cursor], s.width), true)
	return s.withWorkloads(lines, names, cursor)
}

// withWorkloads puts each name under its process. As a column, the names that clusters make would be cut to what they have in common.
func (s *screen) withWorkloads(table []string, names map[int]string, cursor int) (lines []string, moved int) {
	moved = cursor
	for i, line := range table {
		if i == cursor {
			moved = len(lines)
		}
		if lines = append(lines, line); names[i] != "" {
			lines = append(lines, s.paint(layout.Quiet, "  in "+names[i]))
		}
	}
	return lines, moved
}

func (s *screen) details(p *process) []string {
	lines := []string{s.paint(layout.Strong, p.label()+": "+layout.Plural(len(p.buffers), "buffer")+", "+layout.Plural(len(p.findings), "finding"))}
	if !p.workload.IsZero() {
		lines = append(lines, s.paint(layout.Quiet, "in "+p.workload.String()))
	}
	// One finding of each rule, and above the buffers, of which there may be thousands.
	shown := map[string]bool{}
	for _, f := range p.findings {
		if !shown[f.Rule] {
			shown[f.Rule] = true
			lines = append(lines, layout.Hang(f.Severity.String(), severityTone(f.Severity), f.Rule+": "+f.Message, 9, s.width, s.color)...)
			lines = append(lines, layout.Hang("fix", layout.Good, f.Fix, 9, s.width, s.color)...)
		}
	}
	lines = append(lines, s.ownerLines(p)...)
	if len(p.buffers) == 0 {
		return lines
	}
	table := s.table("buffer", "size")
	for _, b := range sorted(p.buffers, s.order, s.reverse) {
		table.Add(cells(&b.figures, b.name, layout.Bytes(b.size))...)
	}
	return slices.Concat(lines, []string{""}, table.Lines(s.width, s.color))
}

func (s *screen) help() string {
	move := "↑↓ select  enter buffers"
	if s.inside {
		move = "↑↓ scroll  esc back"
	}
	return s.paint(layout.Quiet, "q quit  "+move+"  s sort (by "+s.order.String()+")  r reverse")
}

// press acts on any key but those that leave the screen.
func (s *screen) press(k key) {
	page := max(1, s.height-6)
	steps := map[key]int{keyUp: -1, keyDown: 1, keyPageUp: -page, keyPageDown: page, keyHome: -1 << 30, keyEnd: 1 << 30}
	processes := sorted(s.processes, s.order, s.reverse)
	at := max(0, slices.IndexFunc(processes, func(p *process) bool { return p.pid == s.selected }))
	switch {
	case k == keySort:
		s.order = (s.order + 1) % Order(len(columns))
	case k == keyReverse:
		s.reverse = !s.reverse
	case k == keyBack:
		s.inside, s.scroll = false, 0
	case s.inside:
		s.scroll += steps[k]
	case len(processes) == 0:
	case k == keyEnter:
		s.selected, s.inside, s.scroll = processes[at].pid, true, 0
	default:
		s.selected = processes[max(0, min(at+steps[k], len(processes)-1))].pid
	}
}
