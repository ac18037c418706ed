package analysis

import (
	"slices"
	"time"

	"qtrace/trace"
)

const (
	verbCount  = trace.VerbPollCQ + 1
	causeCount = trace.CauseNUMA + 1
	maxStalls  = 10
)

// fault is what is kept of a [trace.Fault] while it may yet change buffers.
type fault struct {
	address        uint64
	time, duration time.Duration
	stack          *trace.Stack
	tid            int32
	cause          trace.Cause
	verb           trace.Verb
	control, code  bool
	afterFork      bool
}

// cpuFaults sums up the faults that the CPU took on one buffer.
type cpuFaults struct {
	causes     [causeCount]uint64
	setup      uint64
	setupTime  time.Duration
	setupCells cellSet
	datapath   *datapathFaults // nil for most
}

type datapathFaults struct {
	faults       uint64
	stall, worst time.Duration
	verbs        [verbCount]uint64
	cells        cellSet
	hits         hits
}

// faults returns b's counts, with zeros in place of those that it lacks.
func (b *buffer) faults() (cpu cpuFaults, datapath datapathFaults) {
	if b.cpu != nil {
		if cpu = *b.cpu; cpu.datapath != nil {
			datapath = *cpu.datapath
		}
	}
	return cpu, datapath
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
func phaseOf(f *fault, b *buffer, ready bool) Phase {
	switch {
	case f.verb != trace.VerbNone:
		return PhaseDatapath
	case b == nil:
		return PhaseNone
	case f.control || !ready:
		return PhaseSetup
	}
	return PhaseDatapath
}

func (a *Analyzer) addFault(p *process, e *trace.Fault) Attribution {
	f := fault{
		address: e.Address, time: e.Time, duration: max(0, e.Duration), stack: e.Stack, tid: int32(e.TID),
		control: e.Control, code: e.Code, afterFork: p.forked,
	}
	if e.Cause < causeCount {
		f.cause = e.Cause
	}
	if e.Verb < verbCount {
		f.verb = e.Verb
	}
	if !p.dropped.empty() {
		a.checkReuse(p, byteAt(e.Address), e.Header, e.Stack)
	}
	b := p.buffers.bufferAt(e.Address)
	phase := phaseOf(&f, b, true)
	known := Attribution{Phase: phase, Omitted: !a.keeps(&f, b)}
	if b != nil {
		known.Buffer = b.id
		b.residency.outdate()
	}
	if !a.counts(p, e.Time) {
		return known
	}
	p.faults++
	p.stall += f.duration
	a.count(p, &f, b, phase, plus)
	if phase == PhaseDatapath && !known.Omitted && isDatapathFault(&f, b) {
		a.tell(RuleDatapathFault, SeverityWarning)
	}
	if f.duration > 0 && (len(a.stalls) < maxStalls || f.duration > a.stalls[maxStalls-1].Duration) {
		a.addStall(p, &f, b, e.Mapping)
	}
	// A create call may be filling a ring inside a wider buffer, such as a registered heap.
	if (b == nil || phase == PhaseSetup) && !f.code {
		a.history.add(pastFault{fault: f, process: p, owner: b.someName(), serial: a.serial})
	}
	return known
}

func (a *Analyzer) keeps(f *fault, b *buffer) bool {
	return a.scope.hasKind(b.kind()) && a.scope.hasVerb(f.verb)
}

// count enters f in every count that depends on its buffer.
func (a *Analyzer) count(p *process, f *fault, b *buffer, phase Phase, s sign) {
	if !a.keeps(f, b) {
		a.timeline.count(f.time-a.options.From, PhaseNone, 1, f.duration, s)
		return
	}
	a.timeline.count(f.time-a.options.From, phase, 1, f.duration, s)
	sample := a.samples.entry(sampleKey{f.stack, b.kind(), f.verb, f.cause, phase})
	s.count(&sample.Faults)
	s.time(&sample.Stall, f.duration)
	s.count(&a.verbs[f.verb])
	if b != nil {
		a.countOnBuffer(f, b, phase, s)
	}
	if phase == PhaseDatapath && !f.code {
		a.countDatapath(p, f, b, &sample.known, s)
	}
}

func (a *Analyzer) countOnBuffer(f *fault, b *buffer, phase Phase, s sign) {
	if b.cpu == nil {
		b.cpu = new(cpuFaults)
	}
	c := b.cpu
	s.count(&c.causes[f.cause])
	if phase == PhaseSetup {
		s.count(&c.setup)
		s.time(&c.setupTime, f.duration)
		c.setupCells.add(a.cellOf(b, f.address))
		return
	}
	if c.datapath == nil {
		c.datapath = new(datapathFaults)
	}
	d := c.datapath
	s.count(&d.faults)
	s.count(&d.verbs[f.verb])
	s.time(&d.stall, f.duration)
	d.worst = max(d.worst, f.duration)
	d.cells.add(a.cellOf(b, f.address))
}

func (a *Analyzer) addTally(p *process, e *trace.Tally) {
	if !a.counts(p, e.Time) {
		return
	}
	p.faults += e.Faults
	a.timeline.count(e.Time-a.options.From, PhaseNone, e.Faults, 0, plus)
	if a.keeps(&fault{}, nil) {
		a.samples.entry(sampleKey{}).Faults += e.Faults
	}
}

// rankedStall is one of the longest faults, which may yet get a buffer.
type rankedStall struct {
	Stall
	serial uint64
}

func (a *Analyzer) addStall(p *process, f *fault, b *buffer, mapping string) {
	stall := Stall{
		Time: a.session.start.Wall.Add(f.time), Duration: f.duration, Host: a.session.start.Host.Name,
		PID: p.pid, TID: int(f.tid), Thread: p.threadName(int(f.tid)), Address: Address(f.address), Mapping: mapping,
		Buffer: b.name(), Verb: f.verb, Cause: f.cause, CallSite: f.stack.CallSite(),
	}
	at := len(a.stalls)
	for at > 0 && a.stalls[at-1].Duration < f.duration {
		at--
	}
	a.stalls = slices.Insert(a.stalls, at, rankedStall{stall, a.serial})
	a.stalls = a.stalls[:min(len(a.stalls), maxStalls)]
}

// reassign moves a past fault from old to b. Either is nil for unnamed memory.
func (a *Analyzer) reassign(past *pastFault, old, b *buffer) {
	a.count(past.process, &past.fault, old, phaseOf(&past.fault, old, false), minus)
	a.count(past.process, &past.fault, b, phaseOf(&past.fault, b, false), plus)
	past.owner = b.someName()
	for i := range a.stalls {
		if a.stalls[i].serial == past.serial {
			a.stalls[i].Buffer = b.name()
		}
	}
}

// claimFaults gives a new buffer the faults of its filling.
func (a *Analyzer) claimFaults(b *buffer) {
	p := b.process
	// A verb runs on queues that exist. So a fault in one is this buffer's only
	// if the buffer is older than its name, and the memory has not changed hands.
	inUse := b.found || b.id.Source == trace.SourceInferred || b.id.Kind == trace.KindDCAPool
	for past := range a.history.take(p, b.Range) {
		if past.verb != trace.VerbNone && (!inUse || past.serial < p.lastRelease) {
			continue
		}
		owner := a.byID[past.owner]
		if past.owner != 0 && (owner == nil || owner.serial > past.serial || owner.Bytes() <= b.Bytes()) {
			continue
		}
		a.reassign(past, owner, b)
		b.firstClaim = min(b.firstClaim, past.serial)
	}
	// Only of a mapping that was made for the buffer is it known when the filling began.
	if m, ok := p.mappings.At(b.Start); ok && !m.Value.found && m.Value.serial < a.history.horizon &&
		!m.Value.isPool() && b.Bytes() >= m.Bytes()/4 && b.shown && p.shown {
		a.session.warnings.add(historyLimit)
	}
}

func (a *Analyzer) unclaimFaults(b *buffer) {
	a.history.restore(b.someName(), b.firstClaim, func(past *pastFault) { a.reassign(past, b, nil) })
}

// name is b's name in a report, or "" for no buffer.
func (b *buffer) name() string {
	if b == nil {
		return ""
	}
	return b.id.String()
}
