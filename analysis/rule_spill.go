package analysis

import (
	"fmt"

	"qtrace/internal/layout"
	"qtrace/trace"
)

const (
	fixSpill = "give the buffer its pages to itself: align it to the page and round its size up (posix_memalign or mmap)"

	// ringUnit is what providers round their rings to, whatever the page size.
	ringUnit = 4096
	// mallocHeader is the most that an allocator puts before a block that has a mapping of its own.
	mallocHeader = 64
	// mmapThreshold is the size from which glibc gives a block a mapping, with up to two pages to spare.
	mmapThreshold = 128 << 10
)

// A suspect is a buffer under DONTFORK that is checked once the other rings of
// its object have been named, since they may be what it shares a page with.
type suspect struct {
	buffer *buffer
	head   trace.Header
}

func (a *Analyzer) suspect(b *buffer, head trace.Header) {
	kind := b.id.Kind
	last := len(a.suspects) - 1
	if b.isOwnMemory() && !b.spilled && kind != trace.KindDoorbell && kind != trace.KindWRID && (last < 0 || a.suspects[last].buffer != b) {
		a.suspects = append(a.suspects, suspect{b, head})
	}
}

func (a *Analyzer) checkSuspects(table *findings) {
	for _, s := range a.suspects {
		b, p := s.buffer, s.buffer.process
		if b.ended != 0 || b.spilled {
			continue
		}
		if before, after := a.spill(b); before+after > 0 {
			b.spilled = table == &a.findings
			a.fire(table, firing{
				rule: RuleDontForkSpill, process: p, head: s.head, buffer: b, stack: b.stack, fix: fixSpill,
				message: func() string {
					return fmt.Sprintf("DONTFORK on %s%s also takes in %s of other data in its pages; a child that touches them dies",
						b.introduce(), p.where(nil, s.head.TID), layout.Plural(before+after, "byte"))
				},
			})
		}
	}
}

// spill returns how many bytes of other data are kept from children with b, before and after it.
func (a *Analyzer) spill(b *buffer) (before, after uint64) {
	p := b.process
	m, mapped := p.mappings.At(b.Start)
	pages := pagesOf(b.Range, max(a.pageSize, m.Value.hugePage))
	if pages.Empty() || covers(b.Range, pages) || mapped && a.isMappedFor(b, pages, m.Range, m.Value) {
		return 0, 0
	}
	// Advice on more than the buffer's pages is for a pool, and meant to take in the rest.
	advisedFor := func(address uint64) bool {
		span, ok := p.dontFork.At(address)
		return ok && (span.Value.origin == markAdvised && covers(pages, span.Value.call) ||
			span.Value.origin == markFound && (m.Value.isPool() || covers(pages, span.Value.call)))
	}
	if head := (trace.Range{Start: pages.Start, End: b.Start}); !head.Empty() && advisedFor(head.Start) && !b.sharesWithKin(head) {
		before = head.Bytes()
	}
	if tail := (trace.Range{Start: b.End, End: pages.End}); !tail.Empty() && advisedFor(tail.Start) && !b.sharesWithKin(tail) &&
		(before > 0 || a.endsWithItsBlock(b)) {
		after = tail.Bytes()
	}
	return before, after
}

// isMappedFor reports whether the mapping was made for b alone.
func (a *Analyzer) isMappedFor(b *buffer, pages, mapped trace.Range, m mapping) bool {
	if m.isPool() || !covers(mapped, pages) {
		return false
	}
	// What the trace found may have been split off a pool by the advice itself. A block in a pool seldom starts a page.
	if m.found || b.Bytes() < mmapThreshold {
		return b.Start-pages.Start <= mallocHeader && mapped == pages
	}
	return mapped.Bytes()-pages.Bytes() <= 2*a.pageSize
}

// sharesWithKin reports whether r holds another ring of b's object, or lies in a wider buffer.
func (b *buffer) sharesWithKin(r trace.Range) bool {
	x := b.id
	if !x.Kind.IsQueue() {
		n := b.process.buffers.at(r.Start)
		return n != nil && covers(n.Range, r) && covers(n.Range, b.Range)
	}
	for n := range b.process.buffers.within(r) {
		if y := n.buffer.id; y.Kind.IsQueue() && x.Object == y.Object && x.Number == y.Number && x.Device == y.Device {
			return true
		}
	}
	return false
}

// endsWithItsBlock reports whether other data may follow b at once. Whoever
// allocates a ring rounds it up, and names only the part in use.
func (a *Analyzer) endsWithItsBlock(b *buffer) bool {
	if b.names[announcedName] != 0 {
		return false
	}
	return !b.id.Kind.IsQueue() || b.End%ringUnit == 0 && a.session.device(b.id.Device).Driver == "erdma"
}
