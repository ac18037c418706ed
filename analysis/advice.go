package analysis

import (
	"cmp"
	"slices"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

const (
	// maxPastAdvice is how many calls of a process wait for a buffer to be named.
	maxPastAdvice = 32
	// Advice is any number that the target cares to pass, and there are some 30 real ones.
	maxAdviceValues = 64
	otherAdvice     = trace.Advice(-1)
)

// adviceTotals has an entry for each advice, in ascending order.
type adviceTotals []Madvise

func (t *adviceTotals) add(call Madvise) { *t = report.AddMadvise(*t, call) }

// pastAdvice is a call that a buffer named later may claim.
type pastAdvice struct {
	pages trace.Range
	call  Madvise
}

func (b *buffer) countAdvice(call Madvise, pages trace.Range) {
	if call.Bytes = b.Intersect(pages).Bytes(); call.Bytes > 0 && call.Calls > 0 {
		b.madvise.add(call)
	}
}

func discards(advice trace.Advice) bool {
	return advice == trace.AdviceDontNeed || advice == trace.AdviceDontNeedLocked || advice == trace.AdviceRemove
}

func one(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}

func (a *Analyzer) advise(caller *process, e *trace.Advise) *buffer {
	var call Madvise
	if a.counts(caller, e.Time) {
		call = Madvise{
			Advice: e.Advice, Calls: 1, Failed: one(e.Errno != 0), Bytes: max(e.Start, e.End) - e.Start,
			Time: e.Duration, Remote: one(e.Call == trace.CallProcessMadvise),
		}
		a.madvise.add(call)
	}
	caller.mapCount = cmp.Or(e.MapCount, caller.mapCount)
	p := caller
	if e.Call == trace.CallProcessMadvise {
		if p = a.byPID[e.Target]; p == nil {
			return nil
		}
	}
	pages := a.pages(e.Range)
	narrowest := a.countOnBuffers(p, call, pages)
	if e.Errno != 0 {
		a.checkAdviceFailure(p, e, narrowest)
	}
	switch {
	case e.Errno == 0:
		a.applyAdvice(p, e, pages, call.Calls > 0)
	case e.Errno == errNoMemory && !p.isMapped(pages):
		// The kernel advises all that is mapped before it reports a hole.
		for _, span := range slices.Collect(p.mappings.Within(pages)) {
			a.applyAdvice(p, e, span.Intersect(pages), false)
		}
	}
	// What gives memory up belongs to its last use, and a mark remembers its own call.
	ending := discards(e.Advice) || e.Advice == trace.AdviceFree || e.Advice == trace.AdviceDoFork
	if !ending && (e.Advice != trace.AdviceDontFork || e.Errno != 0) {
		p.advice = pushRecent(p.advice, pastAdvice{pages, call}, maxPastAdvice)
	}
	if e.Advice == trace.AdviceDontFork {
		a.checkPressure(p, e.Header, e.Stack)
	}
	return narrowest
}

// countOnBuffers returns the narrowest of the buffers that the call covered.
func (a *Analyzer) countOnBuffers(p *process, call Madvise, pages trace.Range) (narrowest *buffer) {
	count := func(b *buffer) {
		b.countAdvice(call, pages)
		if narrowest == nil || claimOf(b).beats(claimOf(narrowest)) {
			narrowest = b
		}
	}
	for n := range p.buffers.within(pages) {
		if a.visit(n.buffer) {
			count(n.buffer)
		}
	}
	if call.Advice == trace.AdviceDoFork {
		for _, b := range p.released {
			if overlap(b.Range, pages) && p.orphanOf(b, pages) {
				count(b)
			}
		}
	}
	return narrowest
}

func (a *Analyzer) applyAdvice(p *process, e *trace.Advise, pages trace.Range, counted bool) {
	switch {
	case e.Advice == trace.AdviceDontFork:
		m := &mark{call: pages, stack: e.Stack, duration: e.Duration, counted: counted}
		a.keepFromChildren(p, pages, m, e.Header)
	case e.Advice == trace.AdviceDoFork:
		p.giveToChildren(pages)
	case discards(e.Advice):
		d := &drop{Header: e.Header, how: "MADV_" + e.Advice.String(), stack: e.Stack}
		// The pages of a shared mapping outlive MADV_DONTNEED, and the next touch finds the same ones.
		private := pages
		for span := range p.mappings.Within(pages) {
			if span.Value.shared && e.Advice != trace.AdviceRemove {
				a.discard(p, trace.Range{Start: private.Start, End: span.Start}, d)
				private.Start = span.End
			}
		}
		a.discard(p, private, d)
	}
}

// claimAdvice gives a new buffer the calls that prepared its memory.
func (a *Analyzer) claimAdvice(b *buffer, head trace.Header) {
	p := b.process
	for _, past := range p.advice {
		b.countAdvice(past.call, past.pages)
	}
	var last *mark
	for span := range p.dontFork.Within(b.Range) {
		m := span.Value
		if m != last {
			b.countAdvice(Madvise{Advice: trace.AdviceDontFork, Calls: one(m.counted), Time: m.duration}, m.call)
		}
		last = m
		a.attach(m, b, head)
	}
}

// A mark is one reason why a range is kept from children.
type mark struct {
	call     trace.Range // as it was advised
	stack    *trace.Stack
	duration time.Duration
	owner    *buffer // a buffer under it: one that lives, if there is any
	origin   markOrigin
	counted  bool // its call is in the report
}

type markOrigin uint8

const (
	markAdvised markOrigin = iota
	markFound              // advised before the trace, and perhaps merged with its neighbours
	markDriver
)

func (a *Analyzer) keepFromChildren(p *process, pages trace.Range, m *mark, head trace.Header) {
	p.dontFork.Set(pages, m)
	p.orphans.Delete(pages)
	for n := range p.buffers.within(pages) {
		a.attach(m, n.buffer, head)
	}
}

func (s *space) giveToChildren(pages trace.Range) {
	s.dontFork.Delete(pages)
	s.orphans.Delete(pages)
}

// attach says that m lies over b.
func (a *Analyzer) attach(m *mark, b *buffer, head trace.Header) {
	if b.backing == trace.BackingOnDemand && !covers(a.pages(m.call), b.Range) {
		return
	}
	if m.owner == nil || m.owner.ended != 0 {
		m.owner = b
	}
	a.noteDontFork(b)
	if m.origin != markDriver {
		a.suspect(b, head)
	}
}

func (a *Analyzer) noteDontFork(b *buffer) {
	b.wasDontFork = true
	if b.isOwnMemory() && b.process.shown {
		a.protection.InForce = true
	}
}

func (s *space) dontForkNow() (bytes uint64) {
	for span := range s.dontFork.All() {
		bytes += span.Bytes()
	}
	return bytes
}
