package ledger

import (
	"time"

	"qtrace/internal/timeline"
	"qtrace/report"
	"qtrace/trace"
)

// Ledger takes the events of one stream. Listeners only read its fields.
type Ledger struct {
	Scope Scope
	// ForgetEnded says that a process leaves the report when it ends.
	ForgetEnded bool
	Session     Session
	PageSize    uint64

	Serial uint64        // of the current event, from 1; unlike time it never steps back
	Now    time.Duration // the latest time of any event

	// Visits counts the buffers that the rules on pins have looked at. They add to it, so that a test can bound their work.
	Visits uint64

	hooks  hookLists
	wakeAt time.Duration
	marked bool // Hooks.NamesComplete is due

	byPID          map[int]*Process
	latest         *Process // saves most faults the lookup
	endedProcesses retained[*Process]
	foldedProcess  *Process

	byID         map[trace.BufferID]*Buffer
	peakBuffers  int
	endedBuffers retained[*Buffer]
	folder       *Describer // of the buffers that are folded

	objects map[trace.ObjectID]*Object

	history        history
	verbs          Counts[trace.Verb]
	samples        samples
	timeline       timeline.Timeline
	bufferTimeline bufferTimeline
	groups         map[GroupKey]*DatapathGroup
	sites          callSites
	siteFrames     siteFrames
}

// New returns a Ledger that has seen no event.
func New(scope report.Scope, forgetEnded bool) *Ledger {
	l := &Ledger{
		Scope:       Scope(scope),
		ForgetEnded: forgetEnded,
		Session:     Session{Start: trace.Start{Rank: -1}, Status: -1},
		PageSize:    defaultPageSize,
		wakeAt:      never,
		byPID:       map[int]*Process{},
		byID:        map[trace.BufferID]*Buffer{},
		objects:     map[trace.ObjectID]*Object{},
		samples:     samples{stackless: forgetEnded},
		groups:      map[GroupKey]*DatapathGroup{},
	}
	l.folder = l.NewDescriber()
	return l
}

// Attribution is what was known of an event when it came.
type Attribution struct {
	Buffer  *Buffer // may be nil
	Phase   report.Phase
	Omitted bool // the scope leaves out its kind of buffer or its verb
}

// Add takes the next event.
func (l *Ledger) Add(event trace.Event) (known Attribution) {
	l.Serial++
	if t := event.Head().Time; l.Scope.isPast(t) {
		l.Now = l.Scope.To
		l.addToSession(event)
	} else {
		l.Now = max(l.Now, t)
		known = l.add(event)
	}
	for _, hook := range l.hooks.always {
		hook(event, known.Buffer)
	}
	if l.Now >= l.wakeAt {
		l.wakeAt = never
		for _, hook := range l.hooks.woken {
			hook()
		}
	}
	return known
}

func (l *Ledger) add(event trace.Event) Attribution {
	if l.marked && !describesBuffer(event) {
		l.marked = false
		for _, hook := range l.hooks.namesComplete {
			hook()
		}
	}
	if e, ok := event.(*trace.Fault); ok {
		return l.addFault(l.processOf(e.PID), e)
	}
	b, phase := l.apply(event)
	for _, hook := range l.hooks.event {
		hook(event, b)
	}
	return Attribution{Buffer: b, Phase: phase, Omitted: b != nil && !l.Scope.HasBuffer(b)}
}

// apply takes any event but a fault, and returns the buffer that it concerns, if any.
func (l *Ledger) apply(event trace.Event) (*Buffer, report.Phase) {
	switch e := event.(type) {
	case *trace.Buffer:
		return l.addBuffer(l.processOf(e.PID).keeper(), e), report.PhaseNone
	case *trace.Release:
		return l.release(e), report.PhaseNone
	case *trace.Remap:
		return l.remap(e), report.PhaseNone
	case *trace.Wait:
		return l.processOf(e.PID).Buffers.BufferAt(e.Address), report.PhaseNone
	case *trace.Residency:
		return l.addResidency(e), report.PhaseNone
	case *trace.Warm:
		return l.addWarm(e), report.PhaseNone
	case *trace.PinCheck:
		return l.byID[e.ID], report.PhaseNone
	case *trace.DeviceFault:
		return l.addDeviceFault(e), report.PhaseNone
	case *trace.Invalidation:
		return l.addInvalidation(e), report.PhaseNone
	case *trace.Advise:
		return l.advise(l.processOf(e.PID), e), report.PhaseNone
	case *trace.Populate:
		return l.populate(l.processOf(e.PID).keeper(), e), report.PhasePopulate
	case *trace.Pin:
		return l.pin(l.processOf(e.PID).keeper(), e), report.PhasePin
	case *trace.Unpin:
		l.setPinned(l.processOf(e.PID), e.PinnedBytes, e.Time)
	case *trace.Control:
		return l.addControl(l.processOf(e.PID), e), report.PhaseNone
	case *trace.Holding:
		return l.addHolding(l.processOf(e.PID), e), report.PhaseNone
	case *trace.Tally:
		l.addTally(l.processOf(e.PID), e)
	case *trace.Map:
		l.addMap(l.processOf(e.PID), e)
	case *trace.Unmap:
		l.unmap(l.processOf(e.PID), e)
	case *trace.Move:
		l.move(l.processOf(e.PID), e)
	case *trace.MapFailure:
		p := l.processOf(e.PID)
		p.MapCount = max(p.MapCount, e.MapCount)
	case *trace.Process:
		l.addProcess(e)
	case *trace.Thread:
		l.processOf(e.PID).nameThread(e.TID, e.Comm)
	case *trace.Usage:
		l.addUsage(l.processOf(e.PID), e)
	case *trace.Signal:
		l.addSignal(l.processOf(e.PID), e)
	case *trace.Exec:
		l.exec(l.processOf(e.PID), e)
	case *trace.Exit:
		l.exit(l.processOf(e.PID), e)
	default:
		l.addToSession(event)
	}
	return nil, report.PhaseNone
}

func describesBuffer(event trace.Event) bool {
	switch event.(type) {
	case *trace.Buffer, *trace.Residency, *trace.Warm:
		return true
	}
	return false
}
