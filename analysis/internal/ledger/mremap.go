package ledger

import (
	"slices"

	"qtrace/internal/spans"
	"qtrace/trace"
)

// How advice about fork follows its memory through mremap.

// maxLifted is how many Unmaps one mremap has: of its source, and with MREMAP_FIXED of its destination.
const maxLifted = 2

// lifted is the advice that lay on a range, between its Unmap and the Move that may follow.
type lifted struct {
	pages   trace.Range
	marks   []spans.Span[*Mark]
	orphans []spans.Span[*Orphan]
	wiped   []spans.Span[struct{}]
}

func (s *Space) lift(pages trace.Range) lifted {
	return lifted{pages, slices.Collect(s.DontFork.Within(pages)), slices.Collect(s.Orphans.Within(pages)), slices.Collect(s.wiped.Within(pages))}
}

// extend gives the pages that mremap added to a mapping the advice of the page before them.
func (s *Space) extend(added trace.Range) {
	if span, ok := s.DontFork.At(added.Start - 1); ok {
		s.DontFork.Set(added, span.Value)
		span.Value.grownTo = max(span.Value.grownTo, added.End)
	}
	if _, ok := s.wiped.At(added.Start - 1); ok {
		s.wiped.Set(added, struct{}{})
	}
}

func (l *Ledger) move(p *Process, e *trace.Move) {
	from, to := l.Pages(e.From), l.Pages(e.To)
	var advice lifted
	for _, candidate := range p.lifted {
		if candidate.pages == from {
			advice = candidate
		}
	}
	p.lifted = nil
	if from.Empty() {
		// An old size of 0 maps the same shared pages a second time.
		advice = p.lift(l.Pages(byteAt(e.From.Start)))
		advice.orphans = nil
	}
	if e.Kept {
		p.putBack(advice)
	}
	l.carry(p, advice, to)
	if end := to.Start + advice.pages.Bytes(); end < to.End && !advice.pages.Empty() {
		p.extend(trace.Range{Start: end, End: to.End})
	}
}

func (s *Space) putBack(advice lifted) {
	for _, span := range advice.marks {
		s.DontFork.Set(span.Intersect(advice.pages), span.Value)
	}
	for _, span := range advice.orphans {
		s.Orphans.Set(span.Intersect(advice.pages), span.Value)
	}
	for _, span := range advice.wiped {
		s.wiped.Set(span.Intersect(advice.pages), span.Value)
	}
}

// carry lays advice down at the start of to.
func (l *Ledger) carry(p *Process, advice lifted, to trace.Range) {
	moved := func(r trace.Range) trace.Range {
		r = r.Intersect(advice.pages)
		return trace.Range{Start: r.Start - advice.pages.Start + to.Start, End: r.End - advice.pages.Start + to.Start}.Intersect(to)
	}
	for _, span := range advice.marks {
		m := *span.Value
		m.Call, m.grownTo, m.heldBefore = moved(span.Range), 0, trace.Range{}
		p.DontFork.Set(m.Call, &m)
		// A registration stays behind, and so will the DOFORK that ends it.
		if b := m.Owner; b != nil && b.PinnedNow() && (span.Value.strayed || Covers(l.Pages(b.Range), span.Value.Call)) {
			m.strayed = true
			strays := Ensure[strayMarks](&b.State)
			*strays = pushRecent(*strays, &m, maxStrays)
		}
	}
	for _, span := range advice.orphans {
		o := *span.Value
		o.Pages = moved(span.Range)
		p.Orphans.Set(o.Pages, &o)
	}
	for _, span := range advice.wiped {
		p.wiped.Set(moved(span.Range), span.Value)
	}
}

// strayMarks is in the state of a registration whose own advice mremap has taken elsewhere.
type strayMarks []*Mark

const maxStrays = 16
