package ledger

import (
	"cmp"
	"slices"
	"strings"

	"qtrace/report"
	"qtrace/trace"
)

// maxPastAdvice is how many calls of a process wait for a buffer to be named.
const maxPastAdvice = 32

// MadviseOf returns the totals of one call.
func MadviseOf(e *trace.Advise) report.Madvise {
	return report.Madvise{
		Advice: e.Advice, Calls: 1, Failed: oneIf(e.Errno != 0), Bytes: max(e.Start, e.End) - e.Start,
		Time: e.Duration, Remote: oneIf(e.Call == trace.CallProcessMadvise),
	}
}

// Advised returns the process whose memory e advises, or nil if it is not traced.
func (l *Ledger) Advised(e *trace.Advise) *Process {
	if e.Call == trace.CallProcessMadvise {
		return l.Process(e.Target)
	}
	return l.Process(e.PID)
}

// pastAdvice is a call that a buffer named later may claim.
type pastAdvice struct {
	pages trace.Range
	call  report.Madvise
}

func (b *Buffer) countAdvice(call report.Madvise, pages trace.Range) {
	if call.Bytes = b.Intersect(pages).Bytes(); call.Bytes > 0 && call.Calls > 0 {
		b.madvise = report.AddMadvise(b.madvise, call)
	}
}

func discards(advice trace.Advice) bool {
	return advice == trace.AdviceDontNeed || advice == trace.AdviceDontNeedLocked || advice == trace.AdviceRemove || advice == trace.AdviceGuardInstall
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}

func (l *Ledger) advise(caller *Process, e *trace.Advise) *Buffer {
	var call report.Madvise
	if l.Counts(caller, e.Time) {
		call = MadviseOf(e)
	}
	caller.MapCount = cmp.Or(e.MapCount, caller.MapCount)
	p := l.Advised(e)
	if p == nil {
		return nil
	}
	pages := l.Pages(e.Range)
	narrowest := l.countOnBuffers(p, call, pages)
	switch {
	case e.Errno == 0:
		l.applyAdvice(p, e, pages, call.Calls > 0)
	case e.Errno == ErrNoMemory && !p.IsMapped(pages):
		// The kernel advises all that is mapped before it reports a hole.
		l.applyToMapped(p, e, pages)
	case e.Errno == ErrInvalid && e.Start == pages.Start:
		// It also advises all that comes before the mapping that refuses.
		l.applyToMapped(p, e, p.beforeRefusal(e.Advice, pages))
	}
	// Advice that gives memory up belongs to the old buffer, not to a later one.
	// A DONTFORK that succeeded is remembered by its Mark.
	ending := discards(e.Advice) || e.Advice == trace.AdviceFree || e.Advice == trace.AdviceDoFork
	if !ending && (e.Advice != trace.AdviceDontFork || e.Errno != 0) {
		p.advice = pushRecent(p.advice, pastAdvice{pages, call}, maxPastAdvice)
	}
	return narrowest
}

// countOnBuffers returns the narrowest of the buffers that the call covered.
func (l *Ledger) countOnBuffers(p *Process, call report.Madvise, pages trace.Range) (narrowest *Buffer) {
	count := func(b *Buffer) {
		b.countAdvice(call, pages)
		if narrowest == nil || precedenceOf(b).beats(precedenceOf(narrowest)) {
			narrowest = b
		}
	}
	for n := range p.Buffers.Within(pages) {
		if l.visit(n.Buffer) {
			count(n.Buffer)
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

func (l *Ledger) applyToMapped(p *Process, e *trace.Advise, pages trace.Range) {
	for _, span := range slices.Collect(p.Mappings.Within(pages)) {
		l.applyAdvice(p, e, span.Intersect(pages), false)
	}
}

// beforeRefusal returns the pages that advice about fork took before it failed
// with EINVAL. It is empty if no mapping explains the failure.
func (s *Space) beforeRefusal(advice trace.Advice, pages trace.Range) trace.Range {
	for span := range s.Mappings.Within(pages) {
		m, part := span.Value, span.Intersect(pages)
		var refuses bool
		switch advice {
		case trace.AdviceWipeOnFork:
			refuses = m.Shared || m.HugePage != 0 || strings.HasPrefix(m.Name, "/")
		case trace.AdviceDoFork:
			refuses = m.CutsHugePage(part) || IsDeviceFile(m.Name)
		case trace.AdviceDontFork:
			refuses = m.CutsHugePage(part)
		}
		if refuses {
			return trace.Range{Start: pages.Start, End: part.Start}
		}
	}
	return trace.Range{}
}

func (l *Ledger) applyAdvice(p *Process, e *trace.Advise, pages trace.Range, counted bool) {
	switch {
	case e.Advice == trace.AdviceDontFork:
		m := &Mark{Call: pages, Stack: e.Stack, duration: e.Duration, counted: counted, heldBefore: p.heldWithin(pages)}
		l.keepFromChildren(p, pages, m, e.Header)
	case e.Advice == trace.AdviceDoFork:
		l.doFork(p, e, pages)
	case e.Advice == trace.AdviceWipeOnFork:
		p.wiped.Set(pages, struct{}{})
	case e.Advice == trace.AdviceKeepOnFork:
		p.wiped.Delete(pages)
	case discards(e.Advice):
		d := &Drop{Header: e.Header, How: "MADV_" + e.Advice.String(), Stack: e.Stack}
		// The pages of a shared mapping outlive MADV_DONTNEED, and the next touch finds the same ones.
		private := pages
		for span := range p.Mappings.Within(pages) {
			if span.Value.Shared && e.Advice != trace.AdviceRemove {
				l.discard(p, trace.Range{Start: private.Start, End: span.Start}, d)
				private.Start = span.End
			}
		}
		l.discard(p, private, d)
	}
}

// claimAdvice gives a new buffer the calls that prepared its memory.
func (l *Ledger) claimAdvice(b *Buffer, head trace.Header) {
	p := b.Process
	for _, past := range p.advice {
		b.countAdvice(past.call, past.pages)
	}
	var last *Mark
	for span := range p.DontFork.Within(b.Range) {
		m := span.Value
		if m != last {
			b.countAdvice(report.Madvise{Advice: trace.AdviceDontFork, Calls: oneIf(m.counted), Time: m.duration}, m.Call)
		}
		last = m
		l.markBuffer(m, b, head)
	}
}
