package ledger

import (
	"time"

	"qtrace/internal/spans"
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
	strayed  bool // mremap took it away from the registration that it was for

	grownTo    uint64      // the end of what mremap has added to it, or 0
	heldBefore trace.Range // the part that other advice had made DONTFORK already
	cuts       int         // the DOFORK calls that undid part of it
	cutBy      uint64      // the serial number of the last of them
}

// Reach is the range that was advised, and what mremap has added to it.
func (m *Mark) Reach() trace.Range {
	return trace.Range{Start: m.Call.Start, End: max(m.Call.End, m.grownTo)}
}

// forkAdvice is the part of a [Space] that only the code about fork reads.
type forkAdvice struct {
	wiped    spans.Map[struct{}] // MADV_WIPEONFORK: a child gets zeroes there, and no page
	lifted   []lifted
	software Software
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
