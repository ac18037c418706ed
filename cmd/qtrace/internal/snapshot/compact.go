package snapshot

import (
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

const (
	// afterExit is how long an ended process is remembered, since a thread may still fault after the exit is reported.
	afterExit = time.Second
	// maxThreads bounds the names of one address space, since no event says that a thread has ended.
	maxThreads = 1 << 13
)

// compact sets keep on the entries of a log that are not outdated. It goes through the log three times:
//
//  1. Forward, to note which events met memory that had advice about fork.
//  2. Backward, to keep each event that set something up, unless later ones undid all of it before
//     anything that is kept could see it: the present, a new buffer, or the fork of a child that lives.
//  3. Forward, to keep each event that undid a part of what is kept, or that describes a kept buffer.
func compact(log []entry, pageSize uint64, now time.Duration) {
	c := &compaction{
		pageSize: pageSize, now: now, spaces: map[*space]*sweep{}, ranges: map[trace.BufferID]trace.Range{}, ends: map[trace.BufferID]bufferEnd{},
		buffers: map[trace.BufferID]bool{}, ended: map[trace.ObjectID]bool{}, objects: map[trace.ObjectID]bool{},
		later: map[fact]bool{}, warmed: map[trace.BufferID]*entry{}, losses: map[lossKey]*entry{}, limited: map[*process]bool{},
	}
	for i := range log {
		e := &log[i]
		if e.keep = false; e.process != nil {
			e.process.keep = !e.process.ended
		}
		if e.space != nil {
			c.noteAdvice(e, c.sweepOf(e.space))
		}
	}
	for i := range slices.Backward(log) {
		if e := &log[i]; e.role == identity {
			c.backOverIdentity(e)
		} else if e.space != nil && c.sweepOf(e.space).wanted {
			e.settle(c.back(e, c.sweepOf(e.space)))
		}
		c.keepMemlockLimit(&log[i])
	}
	for i := range log {
		c.forward(&log[i])
	}
	for i := range log {
		switch e := &log[i]; {
		case e.role == identity:
			e.keep = e.keep && e.process.keep
		case e.role == session:
			c.keepSession(e)
		case e.space == nil: // of an unknown type
			e.keep = true
		}
	}
	for i := range log {
		// Or each generation of a daemon would hold on to the one before.
		if p := log[i].process; p != nil && p.origin != nil && !p.origin.keep {
			p.origin = nil
		}
	}
}

// settle keeps an entry, and so its process: without that, the analysis would take the PID for one that lives.
func (e *entry) settle(keep bool) {
	if keep {
		e.keep, e.process.keep = true, true
	}
}

type compaction struct {
	pageSize uint64
	now      time.Duration
	spaces   map[*space]*sweep

	ranges  map[trace.BufferID]trace.Range
	ends    map[trace.BufferID]bufferEnd
	buffers map[trace.BufferID]bool // those that are kept
	ended   map[trace.ObjectID]bool
	objects map[trace.ObjectID]bool // those that are kept
	later   map[fact]bool
	warmed  map[trace.BufferID]*entry
	losses  map[lossKey]*entry
	limited map[*process]bool // a later event gives its memlock limit
}

// A sweep is what the passes know of one address space at the place that they have come to.
type sweep struct {
	addresses
	// wanted says that the space lives, or that a later fork has given a copy to one that is wanted.
	wanted   bool
	copies   int // the forks of that kind, from here on
	hasChild bool
	threads  int
}

type bufferEnd struct {
	copies int // as in its sweep
	// orphan says that the buffer has left DONTFORK memory behind.
	orphan, replaced bool
}

// A fact is something that only the last event to tell of it need tell.
type fact struct {
	about  subject
	space  *space
	copies int
	number uint64
	trace.Range
	text    string
	variant bool
}

type subject uint8

const (
	aboutMapCount subject = iota
	aboutPin
	aboutUnpin
	aboutCall
	aboutObject
	aboutResidency
	aboutFault
	aboutPopulate
	aboutAdvice
	aboutRemap
	aboutPinCheck
	aboutThread
	aboutSignal
	aboutNotice
)

func (c *compaction) sweepOf(s *space) *sweep {
	if c.spaces[s] == nil {
		c.spaces[s] = &sweep{wanted: s.users > 0}
	}
	return c.spaces[s]
}

// isLast reports, on the way back, whether no later event has told of the same thing in e's address space.
func (c *compaction) isLast(e *entry, f fact) bool {
	f.space = e.space
	last := !c.later[f]
	c.later[f] = true
	return last
}

func (c *compaction) backOverIdentity(e *entry) {
	p, own := e.process, c.sweepOf(e.space)
	switch event := e.event.(type) {
	case *trace.Exit:
		e.keep, p.keep = true, p.keep || c.now-event.Time < afterExit
	case *trace.Exec:
		e.keep = p.space == e.space || own.wanted || e.before != nil && c.sweepOf(e.before).wanted
	case *trace.Process:
		e.keep = true
		if p.keep && own.wanted && p.origin != nil {
			p.origin.keep = true
		}
		if e.before == nil {
			return
		}
		parent := c.sweepOf(e.before)
		if own.wanted {
			parent.wanted, parent.copies = true, parent.copies+1
			parent.seeAll()
		}
		// Any one child tells that its parent has forked, which decides the fix for a fault.
		if parent.wanted && !parent.hasChild {
			p.keep, parent.hasChild = true, true
		}
	}
}

// keepMemlockLimit keeps the last event that gives the limit of a process, which outlasts an exec.
func (c *compaction) keepMemlockLimit(e *entry) {
	switch e.event.(type) {
	case *trace.Pin, *trace.Usage:
		e.settle(!e.process.ended && !c.limited[e.process])
		c.limited[e.process] = true
	}
}

// isCurrent reports whether an event is of the program that its process runs now.
func (e *entry) isCurrent() bool { return !e.process.ended && e.process.space == e.space }

// back reports whether an event must be kept whatever came before it.
func (c *compaction) back(e *entry, s *sweep) bool {
	switch event := e.event.(type) {
	case *trace.Buffer:
		return c.backOverBuffer(event, s)
	case *trace.Release:
		c.ends[event.ID] = bufferEnd{copies: s.copies, orphan: e.onAdvice && s.leavesOrphan(c.pages(c.ranges[event.ID]))}
		return false
	case *trace.Control:
		// Each call tells how much the process has pinned.
		last := (event.Killed || !event.Unfinished) && c.isLast(e, fact{about: aboutCall})
		gone := event.Succeeded() && event.Action.Destroys()
		return c.backOverObject(e, event.ID, gone, event.Succeeded() && event.Action.Creates(), event.Action == trace.ActionReregister) || last
	case *trace.Holding:
		return c.backOverObject(e, event.ID, event.Gone, event.Found, true)
	case *trace.Unpin:
		return c.isLast(e, fact{about: aboutUnpin})
	case *trace.Thread:
		last := e.isCurrent() && s.threads < maxThreads && c.isLast(e, fact{about: aboutThread, number: uint64(event.TID)})
		if last {
			s.threads++
		}
		return last
	case *trace.Signal:
		return e.isCurrent() && c.isLast(e, fact{about: aboutSignal, number: uint64(event.PID)})
	case *trace.Notice:
		return e.isCurrent() && c.isLast(e, fact{about: aboutNotice, text: event.Text})
	case *trace.Library, *trace.Usage:
		return true
	case *trace.Loss, *trace.Device, *trace.Start, *trace.Warming, *trace.Warm:
		return false
	}
	return c.backOverMemory(e, s)
}

func (c *compaction) backOverBuffer(e *trace.Buffer, s *sweep) bool {
	if e.Replaces != 0 {
		c.ends[e.Replaces] = bufferEnd{replaced: true}
	}
	if end, ended := c.ends[e.ID]; ended && (end.replaced || !end.orphan && end.copies == s.copies) {
		return false
	}
	if e.Backing != trace.BackingOnDemand {
		s.see(c.pages(e.Range))
	}
	return true
}

// backOverObject keeps, of an object that has not ended, its creation and the last event that changed its memory.
func (c *compaction) backOverObject(e *entry, id trace.ObjectID, gone, creates, moves bool) bool {
	if id == 0 {
		return false
	}
	if gone {
		c.ended[id] = true
	}
	if c.ended[id] {
		return false
	}
	// A Holding may be the first that is heard of an object, and the way forward looks for that.
	return c.isLast(e, fact{about: aboutObject, number: uint64(id), variant: moves}) || creates
}

func (c *compaction) forward(e *entry) {
	if e.space == nil || e.role == session || !c.sweepOf(e.space).wanted {
		return
	}
	s := c.sweepOf(e.space)
	switch event := e.event.(type) {
	case *trace.Process:
		if e.before != nil {
			s.inheritFrom(&c.sweepOf(e.before).addresses)
		}
	case *trace.Buffer:
		if e.keep {
			c.buffers[event.ID] = true
			s.hold(c.pages(event.Range), event)
		}
	case *trace.Release:
		e.settle(c.buffers[event.ID])
	case *trace.Warm:
		c.addUpWarming(e, event)
	case *trace.Control:
		c.followObject(e, event.ID, event.Succeeded() && event.Action.Destroys())
	case *trace.Holding:
		e.settle(!c.ended[event.ID] && !c.objects[event.ID])
		c.followObject(e, event.ID, event.Gone)
	default:
		c.forwardOverMemory(e, s)
	}
}

func (c *compaction) followObject(e *entry, id trace.ObjectID, gone bool) {
	if e.settle(gone && c.objects[id]); e.keep && id != 0 {
		c.objects[id] = true
	}
}

// addUpWarming keeps one event for each buffer, since a process that forks often is warmed as often.
func (c *compaction) addUpWarming(e *entry, event *trace.Warm) {
	if e.settle(c.buffers[event.ID]); !e.keep {
		return
	}
	if earlier := c.warmed[event.ID]; earlier != nil {
		sum, was := *event, earlier.event.(*trace.Warm)
		sum.Warmed, sum.Added, sum.Duration, sum.Delay = sum.Warmed+was.Warmed, sum.Added+was.Added, sum.Duration+was.Duration, max(sum.Delay, was.Delay)
		e.event, earlier.keep = &sum, false
	}
	c.warmed[event.ID] = e
}

type lossKey struct {
	reason  string
	process *process // nil for no process, and for all that are gone
	anyone  bool
}

// keepSession adds up the losses, and keeps each other event that is the first of its kind.
func (c *compaction) keepSession(e *entry) {
	if e.process != nil && !e.process.keep {
		e.process, e.space = nil, nil
	}
	loss, ok := e.event.(*trace.Loss)
	if !ok {
		e.keep = e.keep || e.first
		return
	}
	key := lossKey{loss.Reason, e.process, loss.PID == 0}
	if len(c.losses) >= limits.List && c.losses[key] == nil {
		key = lossKey{}
	}
	first := c.losses[key]
	if first == nil {
		e.keep, c.losses[key] = true, e
		return
	}
	sum := *first.event.(*trace.Loss)
	if sum.Faults, sum.Others = sum.Faults+loss.Faults, sum.Others+loss.Others; loss.Others > 0 {
		sum.Time = loss.Time // rules ask when a call was last lost
	}
	first.event = &sum
}
