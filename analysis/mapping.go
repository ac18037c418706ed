package analysis

import (
	"slices"
	"strings"

	"qtrace/trace"
)

// mapping is what is known of a mapped range.
type mapping struct {
	name     string
	serial   uint64
	hugePage uint64 // bytes, on hugetlb; otherwise 0
	shared   bool
	found    bool
}

const heapName = "[heap]"

// isPool reports whether the mapping holds many things whatever its size.
func (m mapping) isPool() bool { return m.name == heapName || m.name == "[stack]" }

func isDeviceFile(name string) bool { return strings.HasPrefix(name, "/dev/infiniband/") }

func (a *Analyzer) addMap(p *process, e *trace.Map) {
	pages := a.pages(e.Range)
	m := mapping{name: e.Name, serial: a.serial, shared: e.Shared, found: e.Found}
	if isPageSize(e.PageSize) {
		m.hugePage = e.PageSize
	}
	p.mappings.Set(pages, m)
	for i := range p.inherited {
		p.inherited[i].kept.Delete(pages)
	}
	if e.DontFork {
		origin := markFound
		if !e.Found || isDeviceFile(e.Name) {
			origin = markDriver
		}
		a.keepFromChildren(p, pages, &mark{call: pages, origin: origin}, e.Header)
	}
	if e.MapCount > 0 {
		p.mapCount = e.MapCount
	}
	// What was found is judged with the usage that follows it, when all is known.
	if e.MapCount > 0 && !e.Found {
		a.checkPressure(p, e.Header, nil)
	}
}

func (a *Analyzer) unmap(p *process, e *trace.Unmap) {
	pages := a.pages(e.Range)
	if e.Call == trace.CallMremap {
		p.moving = slices.Collect(p.dontFork.Within(pages))
	}
	a.discard(p, pages, &drop{Header: e.Header, how: e.Call.String(), stack: e.Stack})
	p.mappings.Delete(pages)
	p.giveToChildren(pages)
	p.advice = slices.DeleteFunc(p.advice, func(past pastAdvice) bool { return covers(pages, past.pages) })

	// The addresses may now go to anything. Only an on-demand registration follows them there.
	for _, n := range slices.Collect(p.buffers.within(pages)) {
		b := n.buffer
		if b.backing == trace.BackingOnDemand {
			continue
		}
		p.buffers.remove(n)
		b.pieces = slices.DeleteFunc(b.pieces, func(other *piece) bool { return other == n })
		b.hold(trace.Range{Start: n.Start, End: pages.Start})
		b.hold(trace.Range{Start: pages.End, End: n.End})
	}
}

// discard says that a range has lost its pages, and with them its past.
func (a *Analyzer) discard(p *process, pages trace.Range, d *drop) {
	a.history.forget(p, pages)
	p.populated.Delete(pages)
	p.returnedPins.Delete(pages)
	a.dropPins(p, pages, d)
}

func (a *Analyzer) move(p *process, e *trace.Move) {
	from, to := a.pages(e.From), a.pages(e.To)
	for _, span := range p.moving {
		part := span.Intersect(from)
		if part.Empty() {
			continue
		}
		moved := trace.Range{Start: part.Start - from.Start + to.Start, End: part.End - from.Start + to.Start}
		if part.End == from.End {
			moved.End = to.End // mremap moves one mapping, and what it adds has the same flags
		}
		carried := *span.Value
		carried.call = moved.Intersect(to)
		p.dontFork.Set(carried.call, &carried)
	}
	p.moving = nil
}

// isMapped reports whether all of r is known to be mapped.
func (s *space) isMapped(r trace.Range) bool {
	var mapped uint64
	for span := range s.mappings.Within(r) {
		mapped += span.Intersect(r).Bytes()
	}
	return mapped == r.Bytes()
}
