package analysis

import (
	"time"

	"qtrace/trace"
)

// Analyzer takes the events of one stream. Its memory follows the number of
// buffers, mappings and processes that are alive at once, never the number of
// events. It is not safe for concurrent use.
type Analyzer struct {
	options  Options
	scope    scope
	session  session
	pageSize uint64

	serial uint64 // of the event in hand, from 1; unlike time it never steps back
	now    time.Duration

	byPID          map[int]*process
	latest         *process // spares most faults the lookup
	endedProcesses retained[*process]
	foldedProcess  *process

	byID         map[trace.BufferID]*buffer
	peakBuffers  int
	endedBuffers retained[*buffer]

	history  history
	verbs    [verbCount]uint64
	stalls   []rankedStall
	samples  samples
	timeline timeline

	sharedCounts sharedCounts
	sites        map[*trace.Stack]string

	madvise    adviceTotals
	protection ForkProtection
	crashes    []crash
	findings   findings
	datapath   datapathFindings
	suspects   []suspect
	reuses     []*reuse // of which OnFinding has not been told
}

// New returns an Analyzer that has seen no event.
func New(options Options) *Analyzer {
	return &Analyzer{
		options:  options,
		scope:    newScope(options),
		session:  session{start: trace.Start{Rank: -1}, status: -1},
		pageSize: defaultPageSize,
		byPID:    map[int]*process{},
		byID:     map[trace.BufferID]*buffer{},
	}
}

// Add takes the next event.
func (a *Analyzer) Add(event trace.Event) {
	a.serial++
	var known Attribution
	head := event.Head()
	if a.scope.isPast(head.Time) {
		a.now = a.options.To
		a.addToSession(event)
	} else {
		a.now = max(a.now, head.Time)
		known = a.add(event)
	}
	if a.options.Observer == nil {
		return
	}
	if p := a.byPID[head.PID]; p != nil {
		known.Comm = p.comm
	}
	if head.PID != 0 && (!a.scope.hasPID(head.PID) || !a.scope.hasTime(head.Time)) {
		known.Omitted = true
	}
	a.options.Observer(event, known)
}

func (a *Analyzer) add(event trace.Event) Attribution {
	if len(a.suspects) > 0 && !describesBuffer(event) {
		a.checkSuspects(&a.findings)
		a.suspects = nil
	}
	switch e := event.(type) {
	case *trace.Fault:
		return a.addFault(a.process(e.PID), e)
	case *trace.Buffer:
		return a.about(a.addBuffer(a.process(e.PID), e), PhaseNone)
	case *trace.Release:
		return a.about(a.release(e), PhaseNone)
	case *trace.Residency:
		return a.about(a.addResidency(e), PhaseNone)
	case *trace.Advise:
		return a.about(a.advise(a.process(e.PID), e), PhaseNone)
	case *trace.Populate:
		return a.about(a.populate(a.process(e.PID), e), PhasePopulate)
	case *trace.Pin:
		return a.about(a.pin(a.process(e.PID), e), PhasePin)
	case *trace.Tally:
		a.addTally(a.process(e.PID), e)
	case *trace.Map:
		a.addMap(a.process(e.PID), e)
	case *trace.Unmap:
		a.unmap(a.process(e.PID), e)
	case *trace.Move:
		a.move(a.process(e.PID), e)
	case *trace.MapFailure:
		a.checkMapFailure(a.process(e.PID), e)
	case *trace.Process:
		a.addProcess(e)
	case *trace.Thread:
		a.process(e.PID).nameThread(e.TID, e.Comm)
	case *trace.Usage:
		a.addUsage(a.process(e.PID), e)
	case *trace.Signal:
		a.addSignal(a.process(e.PID), e)
	case *trace.Exec:
		a.exec(a.process(e.PID), e)
	case *trace.Exit:
		a.exit(a.process(e.PID), e)
	default:
		a.addToSession(event)
	}
	return Attribution{}
}

func describesBuffer(event trace.Event) bool {
	switch event.(type) {
	case *trace.Buffer, *trace.Residency:
		return true
	}
	return false
}

// about describes an event that concerns b, which may be nil.
func (a *Analyzer) about(b *buffer, phase Phase) Attribution {
	if b == nil {
		return Attribution{Phase: phase}
	}
	return Attribution{Buffer: b.id, Phase: phase, Omitted: !a.scope.hasKind(b.id.Kind)}
}

const (
	defaultPageSize = 4096
	// addressLimit is above every user address. An implicit on-demand
	// registration reaches to the last byte, where rounding up would overflow.
	addressLimit = 1 << 62
)

// pagesOf widens r to whole pages of that size. An empty range stays empty.
func pagesOf(r trace.Range, pageSize uint64) trace.Range {
	r.End = min(r.End, addressLimit)
	if r.Empty() {
		return trace.Range{}
	}
	return r.Pages(pageSize)
}

func (a *Analyzer) pages(r trace.Range) trace.Range { return pagesOf(r, a.pageSize) }

func byteAt(address uint64) trace.Range { return trace.Range{Start: address, End: address + 1} }

func covers(outer, inner trace.Range) bool {
	return outer.Start <= inner.Start && inner.End <= outer.End
}

func overlap(a, b trace.Range) bool { return !a.Intersect(b).Empty() }

func isPageSize(size uint64) bool {
	return size >= defaultPageSize && size < addressLimit && size&(size-1) == 0
}
