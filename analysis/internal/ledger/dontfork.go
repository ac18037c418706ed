package ledger

import (
	"time"

	"qtrace/trace"
)

// A Mark is one reason why a range is kept from children.
type Mark struct {
	Call     trace.Range // as it was advised
	Stack    *trace.Stack
	duration time.Duration
	Owner    *Buffer // a buffer under it: one that lives, if there is any
	Origin   MarkOrigin
	counted  bool // its call is in the report
}

// MarkOrigin says who made a range DONTFORK.
type MarkOrigin uint8

// The origins of a mark.
const (
	MarkAdvised MarkOrigin = iota // by a call in the trace
	MarkFound                     // advised before the trace, and perhaps merged with its neighbours
	MarkDriver                    // by the driver, on a mapping of its own
)

func (l *Ledger) keepFromChildren(p *Process, pages trace.Range, m *Mark, head trace.Header) {
	p.DontFork.Set(pages, m)
	p.Orphans.Delete(pages)
	for n := range p.Buffers.Within(pages) {
		l.markBuffer(m, n.Buffer, head)
	}
}

func (s *Space) clearDontFork(pages trace.Range) {
	s.DontFork.Delete(pages)
	s.Orphans.Delete(pages)
}

// markBuffer notes that m lies over b.
func (l *Ledger) markBuffer(m *Mark, b *Buffer, head trace.Header) {
	if b.Backing == trace.BackingOnDemand && !Covers(l.Pages(m.Call), b.Range) {
		return
	}
	if m.Owner == nil || m.Owner.Ended != 0 {
		m.Owner = b
	}
	l.setDontFork(b)
	l.marked = true
	for _, hook := range l.hooks.marked {
		hook(b, m, head)
	}
}

func (l *Ledger) setDontFork(b *Buffer) {
	b.WasDontFork = true
	for _, hook := range l.hooks.dontFork {
		hook(b)
	}
}

func (s *Space) dontForkNow() (bytes uint64) {
	for span := range s.DontFork.All() {
		bytes += span.Bytes()
	}
	return bytes
}

// An Orphan is DONTFORK memory whose buffer has gone, or never came to be.
type Orphan struct {
	trace.Header
	Pages  trace.Range
	Buffer *Buffer // nil after a failed pin
	Stack  *trace.Stack
	Mark   *Mark // the last of those that lay on it
}

func (l *Ledger) orphanReleased(b *Buffer, e *trace.Release) {
	// A provider keeps an emptied doorbell page for the next record.
	if kind := b.ID.Kind; b.WasDontFork && b.IsOwnMemory() && kind != trace.KindDoorbell && kind != trace.KindWRID {
		b.Process.addOrphan(&Orphan{Header: e.Header, Pages: l.Pages(b.Range), Buffer: b, Stack: e.Stack})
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

// orphanOf reports whether b has left some of r behind.
func (s *Space) orphanOf(b *Buffer, r trace.Range) bool {
	for span := range s.Orphans.Within(r) {
		if span.Value.Buffer == b {
			return true
		}
	}
	return false
}
