package output

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"qtrace/analysis"
	"qtrace/report"
	"qtrace/trace"
)

// pidLimit is the kernel's PID_MAX_LIMIT, so no real id is at or above it.
const pidLimit = 1 << 22

// perfettoEvents writes the JSON trace event format, which Perfetto and
// chrome://tracing both open. Time 0 is the start of the first stream, so the
// earliest stream must come first.
type perfettoEvents struct {
	fields  eventFields
	opened  bool
	origin  time.Time
	stream  int
	start   trace.Start
	now     time.Duration
	ids     map[int]int  // of this stream's processes and threads, in the output
	taken   map[int]bool // by any stream
	buffers map[trace.BufferID]*report.Identity
	pinned  map[int]uint64 // by process
	// deviceFaults numbers their slices.
	deviceFaults uint64
}

func newPerfettoEvents() eventEncoder {
	return &perfettoEvents{ids: map[int]int{}, taken: map[int]bool{}, buffers: map[trace.BufferID]*report.Identity{}, pinned: map[int]uint64{}}
}

// id keeps a process or thread id, unless another stream, perhaps of another host, has it.
func (p *perfettoEvents) id(id int) int {
	if _, known := p.ids[id]; !known && id != 0 {
		p.ids[id] = id
		if p.taken[id] {
			p.ids[id] = pidLimit + len(p.taken)
		}
		p.taken[p.ids[id]] = true
	}
	return p.ids[id]
}

// open appends the members that every record has, and leaves it open.
func (p *perfettoEvents) open(b []byte, phase byte, category, name string, pid, tid int) []byte {
	if p.opened {
		b = append(b, ",\n"...)
	} else {
		b, p.opened = append(b, `{"displayTimeUnit":"ns","traceEvents":[`+"\n"...), true
	}
	b = fmt.Appendf(b, `{"ph":"%c","cat":"%s","pid":%d,"tid":%d,"ts":`, phase, category, p.id(pid), p.id(cmp.Or(tid, pid)))
	b = appendMicroseconds(b, p.start.Wall.Sub(p.origin)+p.now)
	return appendJSONString(append(b, `,"name":`...), name)
}

func appendMicroseconds(b []byte, d time.Duration) []byte {
	d = max(d, 0)
	return fmt.Appendf(b, "%d.%03d", int64(d/time.Microsecond), int64(d%time.Microsecond))
}

func (p *perfettoEvents) label(b []byte, what, name string, pid, tid int) []byte {
	b = append(p.open(b, 'M', "__metadata", what, pid, tid), `,"args":{"name":`...)
	return append(appendJSONString(b, name), "}}"...)
}

func (p *perfettoEvents) nameProcess(b []byte, comm string, pid int) []byte {
	where := joinKnown(", ", when(p.start.Rank >= 0, "rank "+strconv.Itoa(p.start.Rank)), p.start.Host.Name, when(p.id(pid) != pid, "pid "+strconv.Itoa(pid)))
	return p.label(b, "process_name", comm+when(where != "", " ("+where+")"), pid, pid)
}

// lifetime opens a record of the slice that shows a buffer's life.
func (p *perfettoEvents) lifetime(b []byte, phase byte, id trace.BufferID) []byte {
	buffer := p.buffers[id]
	return fmt.Appendf(p.open(b, phase, "buffer", buffer.String(), buffer.PID, 0), `,"id2":{"local":"%d.%d"}`, p.stream, id)
}

func (p *perfettoEvents) endBuffer(b []byte, id trace.BufferID) []byte {
	if p.buffers[id] != nil {
		b = append(p.lifetime(b, 'e', id), '}')
		delete(p.buffers, id)
	}
	return b
}

// endBuffers ends those of a process, or all for pid 0.
func (p *perfettoEvents) endBuffers(b []byte, pid int) []byte {
	for _, id := range slices.Sorted(maps.Keys(p.buffers)) {
		if pid == 0 || p.buffers[id].PID == pid {
			b = p.endBuffer(b, id)
		}
	}
	return b
}

func (p *perfettoEvents) event(b []byte, event trace.Event, about analysis.Attribution) []byte {
	if start, ok := event.(*trace.Start); ok {
		b = p.endBuffers(b, 0)
		if p.stream++; p.stream == 1 {
			p.origin = start.Wall
		}
		p.start = *start
		clear(p.ids)
		clear(p.pinned)
	}
	h := *event.Head()
	p.now = h.Time
	b = p.countPinned(b, event)
	category := p.fields.describe(event, about)
	name, took := category, time.Duration(0)
	// A fault has the time at which it began, and a call the time at which it returned.
	returned := func(after time.Duration) {
		p.now = max(h.Time-after, p.origin.Sub(p.start.Wall))
		took = h.Time - p.now
	}
	switch e := event.(type) {
	case *trace.Fault:
		took = e.Duration
		if about.Buffer != nil {
			name = "fault " + about.Buffer.String()
		}
		name += when(e.Verb != trace.VerbNone, " in "+e.Verb.String()) + when(e.Unfinished, " (unfinished)")
	case *trace.Advise:
		name = "madvise " + e.Advice.String()
		returned(e.Duration)
	case *trace.Populate:
		returned(e.Duration)
	case *trace.Pin:
		returned(e.Duration)
	case *trace.Control:
		name = controlName(e)
		returned(e.Duration)
	case *trace.Operation:
		name, took = e.Activity.String(), e.Duration
	case *trace.DeviceFault:
		return p.deviceFault(b, e, about, category)
	case *trace.Invalidation:
		name = "invalidation by " + e.By()
	case *trace.Notice:
		name = cmp.Or(when(e.Incomplete, "INCOMPLETE trace"), name)
	case *trace.Warming:
		name = cmp.Or(when(!e.DryRun, "WARMED by qtrace"), name)
	case *trace.Loss:
		name = "INCOMPLETE trace"
	case *trace.Thread:
		return p.label(b, "thread_name", e.Comm, h.PID, h.TID)
	case *trace.Process:
		if b = p.nameProcess(b, e.Comm, h.PID); e.Origin == trace.OriginFork || e.Origin == trace.OriginVfork {
			name, h.PID = e.Origin.String(), e.Parent
			returned(e.Duration)
		} else {
			h.TID = 0
		}
	case *trace.Exec:
		b = p.nameProcess(p.endBuffers(b, h.PID), e.Comm, h.PID)
	case *trace.Exit:
		b = p.endBuffers(b, h.PID)
	case *trace.Stop:
		b = p.endBuffers(b, h.PID)
		name = cmp.Or(inconclusive(when(e.Status > 0, "the command ended with status "+strconv.Itoa(e.Status))), name)
	case *trace.Release:
		return p.endBuffer(b, e.ID)
	case *trace.Buffer:
		if b = p.endBuffer(b, e.Replaces); about.Buffer != nil {
			p.buffers[e.ID] = about.Buffer
			return p.args(p.lifetime(b, 'b', e.ID), category)
		}
	}
	if took > 0 {
		b = appendMicroseconds(append(p.open(b, 'X', category, name, h.PID, h.TID), `,"dur":`...), took)
	} else {
		b = append(p.open(b, 'i', category, name, h.PID, h.TID), `,"s":"`+cmp.Or(when(h.PID == 0, "g"), "t")+`"`...)
	}
	p.now = h.Time
	return p.args(b, category)
}

func (p *perfettoEvents) args(b []byte, category string) []byte {
	return append(p.fields.appendJSON(append(b, `,"args":{"type":"`+category+`"`...)), "}}"...)
}

func (p *perfettoEvents) end(b []byte) []byte {
	if b = p.endBuffers(b, 0); !p.opened {
		b = append(b, `{"traceEvents":[`...)
	}
	return append(b, "\n]}\n"...)
}
