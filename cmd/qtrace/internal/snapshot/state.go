package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
	"unsafe"

	"qtrace/internal/layout"
	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// state is the events from before the window that still say what is true: which processes
// live, and what they have mapped, advised and created. They are the stream's own events, in
// its order, so a report that starts after them knows what one on the whole stream knows.
type state struct {
	limit    int // of bytes
	pageSize uint64
	latest   time.Duration

	log       []entry
	bytes     int
	compactAt int
	slack     int // what may come on top of twice the last compacted size

	processes map[int]*process // by their present PID
	firsts    map[remark]bool
	remarks   [remarkTypes]int
	// overflowed says that even the processes were too many to keep.
	overflowed bool

	scale  scale
	stacks map[*trace.Stack]bool // those that are in bytes
}

// An entry is one event of the state.
type entry struct {
	event   trace.Event
	process *process // nil for an event of no process
	space   *space   // that it concerns, or begins
	// before is the address space that a fork copies, or that an exec leaves.
	before *space
	on     *report.Identity // the buffer of a fault
	bytes  int32
	role   role
	first  bool // it is the first to say something of the session
	// These belong to [compact]. onAdvice says that it met advice about fork, and
	// isNewest that no later event tells of the same thing.
	keep, onAdvice, isNewest bool
}

type process struct {
	space *space
	// origin is the process whose address space it began with, or with a copy of which.
	origin *process
	ended  bool
	keep   bool // belongs to [compact]
}

// A space is an address space.
type space struct {
	users int  // the processes that live in it
	shed  bool // it has lost events for lack of room
}

// A remark is what a session event says, which need be said only once.
type remark struct {
	kind        remarkType
	text, build string
	flags       [2]bool
}

type remarkType uint8

const (
	deviceRemark remarkType = iota
	libraryRemark
	warningRemark
	incompleteRemark
	remarkTypes
)

// slackShare is the part of its limit below which a state is not worth compacting.
const slackShare = 128

func newState(limit int) *state {
	return &state{
		limit: limit, pageSize: 4096, compactAt: limit / slackShare, slack: limit / slackShare,
		processes: map[int]*process{}, firsts: map[remark]bool{}, scale: scale{}, stacks: map[*trace.Stack]bool{},
	}
}

// absorb takes the events that have left the window.
func (s *state) absorb(slots []slot) {
	lastFault := map[*report.Identity]int{}
	for i := range slots {
		if shape, ok := slots[i].event.(*faultShape); ok && shape.buffer != nil {
			lastFault[shape.buffer] = i
		}
	}
	for i := range slots {
		s.latest = max(s.latest, slots[i].time)
		if shape, ok := slots[i].event.(*faultShape); !ok {
			s.add(entry{event: slots[i].event})
		} else if shape.buffer != nil && lastFault[shape.buffer] == i {
			s.add(entry{event: new(slots[i].fault(shape)), on: shape.buffer})
		}
	}
	if s.bytes >= s.compactAt {
		s.shrink()
	}
}

func (s *state) add(e entry) {
	switch e.role = roleOf(e.event); {
	case e.role == moment:
		return
	case e.role == session || e.role == unknown && e.event.Head().PID == 0:
		if e.process = s.processes[e.event.Head().PID]; e.process != nil {
			e.space = e.process.space
		}
		e.first = s.isFirst(e.event)
	default:
		s.follow(&e)
	}
	s.weigh(&e)
	s.log = append(s.log, e)
}

// isFirst keeps one more of each type than a report lists, so that a report says that there were more.
func (s *state) isFirst(event trace.Event) bool {
	var r remark
	switch e := event.(type) {
	case *trace.Start:
		if size := e.Host.PageSize; size != 0 && size&(size-1) == 0 {
			s.pageSize = size
		}
		return true
	case *trace.Device:
		r = remark{kind: deviceRemark, text: e.Name, build: fmt.Sprint(e.Driver, e.Node)}
	case *trace.Library:
		r = remark{kind: libraryRemark, text: e.Path, build: e.BuildID}
	case *trace.Notice:
		if r = (remark{kind: warningRemark, text: e.Text, flags: [2]bool{e.Warning, e.Incomplete}}); e.Incomplete {
			r.kind = incompleteRemark
		}
	default:
		return true
	}
	if s.firsts[r] || s.remarks[r.kind] > limits.List {
		return false
	}
	s.firsts[r] = true
	s.remarks[r.kind]++
	return true
}

// follow finds the process and the address space of an event, as the analysis will.
func (s *state) follow(e *entry) {
	pid := e.event.Head().PID
	born, isBirth := e.event.(*trace.Process)
	p := s.processes[pid]
	if p == nil || isBirth {
		p.end()
		p = &process{space: new(space)}
		if isBirth {
			e.before = s.inherit(p, born)
		}
		p.space.users++
		s.processes[pid] = p
	}
	e.process = p
	switch event := e.event.(type) {
	case *trace.Exec:
		if !p.ended {
			p.space.users--
			e.before, p.space = p.space, &space{users: 1}
		}
	case *trace.Exit:
		p.end()
	case *trace.Advise:
		if target := s.processes[event.Target]; event.Call == trace.CallProcessMadvise && target != nil {
			e.space = target.space
			return
		}
	}
	e.space = p.space
}

// inherit puts a new process into the address space that it shares, or returns the one that it has a copy of.
func (s *state) inherit(p *process, e *trace.Process) (copied *space) {
	other, parent := s.processes[e.Shares], s.processes[e.Parent]
	switch {
	case other != nil && !other.ended:
		p.origin, p.space = other, other.space
	case parent == nil || parent.ended:
	case e.Origin == trace.OriginVfork:
		p.origin, p.space = parent, parent.space
	case e.Origin == trace.OriginFork:
		p.origin = parent
		return parent.space
	}
	return nil
}

func (p *process) end() {
	if p != nil && !p.ended {
		p.ended = true
		p.space.users--
	}
}

func (s *state) weigh(e *entry) {
	bytes, stack := s.scale.weigh(e.event)
	if bytes += int(unsafe.Sizeof(*e)); stack != nil && !s.stacks[stack] {
		s.stacks[stack] = true
		bytes += stackBytes(stack)
	}
	e.bytes = int32(bytes)
	s.bytes += bytes
}

// keepOnly drops the entries that fail a test, and weighs the rest anew.
func (s *state) keepOnly(wanted func(*entry) bool) {
	var log []entry
	s.bytes, s.stacks = 0, map[*trace.Stack]bool{}
	for i := range s.log {
		if e := &s.log[i]; wanted(e) {
			s.weigh(e)
			log = append(log, *e)
		}
	}
	s.log = log
}

// shrink drops what is outdated. If that leaves too little room it also drops what is not, and snapshots then say so.
func (s *state) shrink() {
	compact(s.log, s.pageSize, s.latest)
	s.keepOnly(func(e *entry) bool { return e.keep })
	maps.DeleteFunc(s.processes, func(_ int, p *process) bool { return p.ended && !p.keep })
	full := s.limit / 4 * 3
	if s.bytes > full {
		s.shed(s.bytes - s.limit/2)
	}
	if excess := s.bytes - s.limit/2; s.bytes > full {
		s.overflowed = true
		s.keepOnly(func(e *entry) bool {
			excess -= int(e.bytes)
			return excess < 0 || e.role == session && e.first
		})
	}
	s.compactAt = min(s.limit, 2*s.bytes+s.slack)
}

// shed takes so many bytes from the largest address spaces, and from each its oldest events of the least worth.
func (s *state) shed(bytes int) {
	owed := map[*space]int{}
	for i := range s.log {
		if e := &s.log[i]; e.space != nil && e.role < identity {
			owed[e.space] += int(e.bytes)
		}
	}
	for _, largest := range slices.SortedFunc(maps.Keys(owed), func(a, b *space) int { return cmp.Compare(owed[b], owed[a]) }) {
		owed[largest] = min(owed[largest], bytes)
		bytes -= owed[largest]
	}
	for least := range identity {
		s.keepOnly(func(e *entry) bool {
			if e.role != least || owed[e.space] <= 0 {
				return true
			}
			owed[e.space] -= int(e.bytes)
			e.space.shed = true
			return false
		})
	}
}

// events returns the state as it is now, for any goroutine to read later.
func (s *state) events() []trace.Event {
	events := make([]trace.Event, len(s.log), len(s.log)+1)
	incomplete := s.overflowed
	for i := range s.log {
		e := &s.log[i]
		events[i] = e.event
		// A child knows no more than the parent did, whatever has become of that.
		if _, forked := e.event.(*trace.Process); forked && e.before != nil && e.before.shed {
			e.space.shed = true
		}
		incomplete = incomplete || e.space != nil && e.space.shed && e.space.users > 0
	}
	if incomplete {
		events = append(events, &trace.Notice{Header: trace.Header{Time: s.latest}, Incomplete: true, Text: fmt.Sprintf(
			"the state from before the snapshot needed more than %s, and some mappings or buffers were forgotten; trace fewer processes, or use --record",
			layout.Bytes(uint64(s.limit)))})
	}
	return events
}
