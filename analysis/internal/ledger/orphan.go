package ledger

import (
	"slices"

	"qtrace/trace"
)

// An Orphan is DONTFORK memory whose buffer has gone or never came to be, or that a DOFORK fell short of.
type Orphan struct {
	trace.Header
	Pages  trace.Range
	Buffer *Buffer // nil after a failed pin or a short DOFORK
	Stack  *trace.Stack
	Mark   *Mark       // the last of those that lay on it
	Undone trace.Range // the short DOFORK, if there was one
}

func (l *Ledger) orphanReleased(b *Buffer, e *trace.Release) {
	// A provider keeps an emptied doorbell page for the next record.
	if kind := b.ID.Kind; !b.WasDontFork || !b.IsOwnMemory() || kind == trace.KindDoorbell || kind == trace.KindWRID {
		return
	}
	b.Process.addOrphan(&Orphan{Header: e.Header, Pages: l.Pages(b.Range), Buffer: b, Stack: e.Stack})
	if strays := Find[strayMarks](&b.State); strays != nil {
		for _, m := range *strays {
			b.Process.orphanMark(&Orphan{Header: e.Header, Pages: m.Reach(), Buffer: b, Stack: e.Stack, Mark: m})
		}
		*strays = nil
	}
}

func (l *Ledger) orphanFailedPin(p *Process, e *trace.Pin) {
	p.addOrphan(&Orphan{Header: e.Header, Pages: l.Pages(e.Range), Stack: e.Stack})
}

func (s *Space) addOrphan(o *Orphan) {
	for span := range s.DontFork.Within(o.Pages) {
		if span.Value.Origin != MarkDriver {
			o.Mark = span.Value
			s.Orphans.Set(span.Intersect(o.Pages), o)
		}
	}
}

// orphanMark is addOrphan for the pages that still have o's own mark.
func (s *Space) orphanMark(o *Orphan) {
	for span := range s.DontFork.Within(o.Pages) {
		if span.Value == o.Mark {
			s.Orphans.Set(span.Intersect(o.Pages), o)
		}
	}
}

// orphanOf reports whether b has left some of r behind.
func (s *Space) orphanOf(b *Buffer, r trace.Range) bool {
	for span := range s.Orphans.Within(r) {
		if span.Value.Buffer == b {
			return true
		}
	}
	return false
}

// doFork applies a MADV_DOFORK, and makes an orphan of what it was meant to undo and did not.
func (l *Ledger) doFork(p *Process, e *trace.Advise, pages trace.Range) {
	var cut []*Mark
	for span := range p.DontFork.Within(pages) {
		if m := span.Value; m.Origin == MarkAdvised && !Covers(pages, m.Reach()) && m.cutBy != l.Serial {
			cut = append(cut, m)
			m.cutBy = l.Serial
			m.cuts++
		}
	}
	p.clearDontFork(pages)
	for _, m := range cut {
		switch m.cuts {
		case 1:
			if rest := l.fallenShortOf(p, m, pages); !rest.Empty() && !p.Orphans.Overlaps(rest) {
				p.orphanMark(&Orphan{Header: e.Header, Pages: rest, Stack: e.Stack, Mark: m, Undone: pages})
			}
		case 2:
			// Whoever undoes a range piece by piece knows which pieces are left.
			for _, span := range slices.Collect(p.Orphans.Within(m.Reach())) {
				if o := span.Value; o.Mark == m && !o.Undone.Empty() {
					p.Orphans.Delete(span.Range)
				}
			}
		}
	}
}

// fallenShortOf returns the rest of m if a DOFORK of part of it looks like a mistake, or else an empty range.
func (l *Ledger) fallenShortOf(p *Process, m *Mark, undone trace.Range) trace.Range {
	var rest trace.Range
	var beyond uint64 // the address next to the rest, outside the mark
	switch whole := m.Reach(); {
	case undone.Start <= whole.Start:
		rest, beyond = trace.Range{Start: undone.End, End: whole.End}, whole.End
	case undone.End >= whole.End && p.isHeap(whole.Start):
		// Elsewhere a DOFORK with another start opens part of a pool to children.
		rest, beyond = trace.Range{Start: whole.Start, End: undone.Start}, whole.Start-1
	}
	if overlap(rest, m.heldBefore) {
		return trace.Range{}
	}
	// libibverbs counts its ranges, and makes no call for pages that are DONTFORK already. A second
	// range shows only by what it adds to the first, and not at all if it lies in their shared page.
	if CalledByVerbs(m.Stack) && (rest.Bytes() <= l.PageSize || p.DontFork.Overlaps(byteAt(beyond))) {
		return trace.Range{}
	}
	return rest
}

func (s *Space) isHeap(address uint64) bool {
	m, _ := s.Mappings.At(address)
	return m.Value.Name == HeapName
}

// heldWithin returns the least range around the pages in r that other advice keeps from children on purpose.
func (s *Space) heldWithin(r trace.Range) (held trace.Range) {
	for span := range s.DontFork.Within(r) {
		if part := span.Intersect(r); span.Value.Call != r && !s.Orphans.Overlaps(part) {
			if held.Empty() {
				held.Start = part.Start
			}
			held.End = part.End
		}
	}
	return held
}
