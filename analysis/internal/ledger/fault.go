package ledger

import (
	"time"

	"qtrace/internal/limits"
	"qtrace/internal/timeline"
	"qtrace/report"
	"qtrace/trace"
)

// fault is what is kept of a [trace.Fault] while a buffer that is named later may still claim it.
type fault struct {
	address        uint64
	time, duration time.Duration
	stack          *trace.Stack
	tid            int32
	cause          trace.Cause
	verb           trace.Verb
	control, code  bool
	afterFork      bool
	kept           bool // by the scope, when it was counted: its buffer may get a device later
}

// cpuFaults sums up the faults that the CPU took on one buffer.
type cpuFaults struct {
	causes     Counts[trace.Cause]
	setup      uint64
	setupTime  time.Duration
	setupCells cellSet
	datapath   *datapathFaults // nil for most
}

type datapathFaults struct {
	faults       uint64
	stall, worst time.Duration
	verbs        Counts[trace.Verb]
	cells        cellSet
	hits         hits
}

// A sign adds a fault to the counts or takes it out again.
type sign int64

const (
	plus  sign = 1
	minus sign = -1
)

func (s sign) count(faults *uint64) { *faults += uint64(s) }

func (s sign) time(total *time.Duration, d time.Duration) { *total += time.Duration(s) * d }

// phaseOf returns the phase of f on b, which is nil for unnamed memory.
func phaseOf(f *fault, b *Buffer, ready bool) report.Phase {
	switch {
	case f.verb != trace.VerbNone:
		return report.PhaseDatapath
	case b == nil:
		return report.PhaseNone
	case f.control || !ready:
		return report.PhaseSetup
	}
	return report.PhaseDatapath
}

func (l *Ledger) addFault(p *Process, e *trace.Fault) Attribution {
	f := fault{
		address: e.Address, time: e.Time, duration: max(0, e.Duration), stack: e.Stack, tid: int32(e.TID),
		cause: e.Cause, verb: e.Verb, control: e.Control, code: e.Code, afterFork: p.Forked,
	}
	var b *Buffer
	inSpace := e.Mapping != execName
	if inSpace {
		l.touch(p, byteAt(e.Address), e.Header, e.Stack)
		b = p.Buffers.BufferAt(e.Address)
	}
	phase := phaseOf(&f, b, true)
	known := Attribution{Buffer: b, Phase: phase, Omitted: !l.keeps(&f, b)}
	if b != nil {
		b.Residency.outdate()
	}
	if !l.Counts(p, e.Time) {
		return known
	}
	p.Faults++
	p.Stall += f.duration
	l.count(p, &f, b, phase, plus)
	if len(l.hooks.datapathFault) > 0 && !known.Omitted && report.IsDatapathFault(phase, b.Kind(), f.verb, f.code) {
		for _, hook := range l.hooks.datapathFault {
			hook()
		}
	}
	for _, hook := range l.hooks.fault {
		hook(p, e, b)
	}
	// A create call may be filling a ring inside a wider buffer, such as a registered heap.
	if (b == nil || phase == report.PhaseSetup) && !f.code && inSpace {
		f.stack = l.neededOf(&f)
		l.history.add(pastFault{fault: f, process: p, owner: b.anyID(), serial: l.Serial})
	}
	return known
}

func (l *Ledger) touch(p *Process, r trace.Range, head trace.Header, stack *trace.Stack) {
	for _, hook := range l.hooks.touched {
		hook(p, r, head, stack)
	}
}

// Keeps reports whether the scope keeps a fault in this verb on b, which may be nil.
func (l *Ledger) Keeps(b *Buffer, verb trace.Verb) bool {
	return l.Scope.HasBuffer(b) && l.Scope.hasVerb(verb)
}

func (l *Ledger) keeps(f *fault, b *Buffer) bool { return l.Keeps(b, f.verb) }

// count enters f in every count that depends on its buffer.
func (l *Ledger) count(p *Process, f *fault, b *Buffer, phase report.Phase, s sign) {
	if s == plus {
		f.kept = l.keeps(f, b)
	}
	if !f.kept {
		l.countOverTime(f.time, report.PhaseNone, 1, f.duration, s)
		return
	}
	l.countOverTime(f.time, phase, 1, f.duration, s)
	sample := l.samples.entry(sampleKey{f.stack, b.Kind(), f.verb, f.cause, phase})
	s.count(&sample.Faults)
	s.time(&sample.Stall, f.duration)
	if f.verb != trace.VerbNone {
		l.verbs.add(f.verb, s)
	}
	if b != nil {
		l.countOnBuffer(f, b, phase, s)
	}
	if phase == report.PhaseDatapath && !f.code {
		l.countDatapath(p, f, b, &sample.known, s)
	}
}

func (l *Ledger) countOnBuffer(f *fault, b *Buffer, phase report.Phase, s sign) {
	if b.cpu == nil {
		b.cpu = new(cpuFaults)
	}
	if !l.ForgetEnded { // a tracer that runs without end draws no pictures
		l.bufferTimeline.count(b, f.time-l.Scope.From, f.duration, phase, s)
	}
	c := b.cpu
	c.causes.add(f.cause, s)
	if phase == report.PhaseSetup {
		s.count(&c.setup)
		s.time(&c.setupTime, f.duration)
		c.setupCells.add(l.cellOf(b, f.address))
		return
	}
	if c.datapath == nil {
		c.datapath = new(datapathFaults)
	}
	d := c.datapath
	s.count(&d.faults)
	if f.verb != trace.VerbNone {
		d.verbs.add(f.verb, s)
	}
	s.time(&d.stall, f.duration)
	d.worst = max(d.worst, f.duration)
	d.cells.add(l.cellOf(b, f.address))
}

func (l *Ledger) addTally(p *Process, e *trace.Tally) {
	if !l.Counts(p, e.Time) {
		return
	}
	p.Faults += e.Faults
	l.countOverTime(e.Time, report.PhaseNone, e.Faults, 0, plus)
	if l.keeps(&fault{}, nil) {
		l.samples.entry(sampleKey{}).Faults += e.Faults
	}
}

// reassign moves a past fault from old to b. Either is nil for unnamed memory.
func (l *Ledger) reassign(past *pastFault, old, b *Buffer) {
	l.count(past.process, &past.fault, old, phaseOf(&past.fault, old, false), minus)
	l.count(past.process, &past.fault, b, phaseOf(&past.fault, b, false), plus)
	past.owner = b.anyID()
	for _, hook := range l.hooks.reassigned {
		hook(past.serial, b)
	}
}

// claimFaults gives a new buffer the faults of its filling.
func (l *Ledger) claimFaults(b *Buffer) {
	p := b.Process
	// A verb runs on queues that exist. So a fault in one is this buffer's only
	// if the buffer is older than its name, and no buffer was released since.
	inUse := b.Found || b.ID.Source == trace.SourceInferred || b.ID.Kind == trace.KindDCAPool
	for past := range l.history.take(p, b.Range) {
		if past.verb != trace.VerbNone && (!inUse || past.serial < p.lastRelease) {
			continue
		}
		owner := l.byID[past.owner]
		if past.owner != 0 && (owner == nil || owner.Serial > past.serial || owner.Bytes() <= b.Bytes()) {
			continue
		}
		l.reassign(past, owner, b)
		b.firstClaim = min(b.firstClaim, past.serial)
	}
	// When the filling began is known only if the mapping was made for this buffer.
	if m, ok := p.Mappings.At(b.Start); ok && !m.Value.Found && m.Value.serial < l.history.horizon &&
		!m.Value.IsPool() && b.Bytes() >= m.Bytes()/4 && b.shown && p.Shown {
		l.Warn(limits.HistoryWarning)
	}
}

func (l *Ledger) unclaimFaults(b *Buffer) {
	l.history.restore(b.anyID(), b.firstClaim, func(past *pastFault) { l.reassign(past, b, nil) })
}

func (l *Ledger) countOverTime(t time.Duration, phase report.Phase, faults uint64, stall time.Duration, s sign) {
	bucket := l.timeline.At(t - l.Scope.From)
	count := &bucket.Other
	switch phase {
	case report.PhaseSetup:
		count = &bucket.Setup
	case report.PhaseDatapath:
		count = &bucket.Datapath
	}
	*count += faults * uint64(s)
	s.time(&bucket.Stall, stall)
}

// Timeline returns the faults over time, up to now.
func (l *Ledger) Timeline() (step time.Duration, buckets []timeline.Bucket) {
	return l.timeline.Until(l.Now - l.Scope.From)
}

// Verbs returns the faults inside each verb, on any memory.
func (l *Ledger) Verbs() map[trace.Verb]uint64 { return l.verbs.Map() }
