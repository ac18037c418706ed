package ledger

import (
	"slices"
	"strings"

	"qtrace/trace"
)

// Mapping is what is known of a mapped range.
type Mapping struct {
	Name     string
	serial   uint64
	HugePage uint64 // bytes, on hugetlb; otherwise 0
	Shared   bool
	Found    bool
	joined   bool // of several, which also makes it Found
}

// HeapName is the name of the mapping that brk grows.
const HeapName = "[heap]"

// execName is the mapping of a fault that the kernel takes as it loads the next program, in an address space that is not yet the process's.
const execName = "[exec]"

// IsPool reports whether the mapping holds many things whatever its size.
func (m Mapping) IsPool() bool { return m.Name == HeapName || m.Name == "[stack]" }

// CutsHugePage reports whether a part of the mapping begins or ends inside a huge page.
func (m Mapping) CutsHugePage(part trace.Range) bool {
	return m.HugePage != 0 && PagesOf(part, m.HugePage) != part
}

// IsDeviceFile reports whether a mapping of this name is of an RDMA device.
func IsDeviceFile(name string) bool { return strings.HasPrefix(name, "/dev/infiniband/") }

func (l *Ledger) addMap(p *Process, e *trace.Map) {
	pages := l.Pages(e.Range)
	m := Mapping{Name: e.Name, serial: l.Serial, Shared: e.Shared, Found: e.Found}
	if isPageSize(e.PageSize) {
		m.HugePage = e.PageSize
	}
	p.Mappings.Set(pages, m)
	l.joinMappings(p)
	p.noteSoftware(e.Name)
	for i := range p.inherited {
		p.inherited[i].kept.Delete(pages)
	}
	if e.Extends && !pages.Empty() {
		p.extend(pages)
	}
	if e.WipeOnFork {
		p.wiped.Set(pages, struct{}{})
	}
	if e.DontFork {
		origin := MarkFound
		if !e.Found || IsDeviceFile(e.Name) {
			origin = MarkDriver
		}
		l.keepFromChildren(p, pages, &Mark{Call: pages, Origin: origin}, e.Header)
	}
	if e.MapCount > 0 {
		p.MapCount = e.MapCount
	}
}

func (l *Ledger) unmap(p *Process, e *trace.Unmap) {
	pages := l.Pages(e.Range)
	if e.Call == trace.CallMremap {
		p.lifted = pushRecent(p.lifted, p.lift(pages), maxLifted)
	}
	l.discard(p, pages, &Drop{Header: e.Header, How: e.Call.String(), Stack: e.Stack})
	p.Mappings.Delete(pages)
	p.clearDontFork(pages)
	p.wiped.Delete(pages)
	p.advice = slices.DeleteFunc(p.advice, func(past pastAdvice) bool { return Covers(pages, past.pages) })

	// The addresses may now go to anything. Only an on-demand registration follows them there.
	for _, n := range slices.Collect(p.Buffers.Within(pages)) {
		b := n.Buffer
		if b.Backing == trace.BackingOnDemand {
			continue
		}
		p.Buffers.Remove(n)
		b.pieces = slices.DeleteFunc(b.pieces, func(other *Piece) bool { return other == n })
		b.addPiece(trace.Range{Start: n.Start, End: pages.Start})
		b.addPiece(trace.Range{Start: pages.End, End: n.End})
	}
}

// A Drop is a call that took pages from a process.
type Drop struct {
	trace.Header
	How   string
	Stack *trace.Stack
}

// discard notes that a range has lost its pages, so no later buffer claims its faults or pins.
func (l *Ledger) discard(p *Process, pages trace.Range, d *Drop) {
	l.history.forget(p, pages)
	p.populated.Delete(pages)
	p.returnedPins.Delete(pages)
	for _, hook := range l.hooks.dropped {
		hook(p, pages, d)
	}
}

// IsMapped reports whether all of r is known to be mapped.
func (s *Space) IsMapped(r trace.Range) bool {
	var mapped uint64
	for span := range s.Mappings.Within(r) {
		mapped += span.Intersect(r).Bytes()
	}
	return mapped == r.Bytes()
}
