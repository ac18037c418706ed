package ledger

import (
	"cmp"
	"slices"

	"qtrace/internal/limits"
	"qtrace/internal/spans"
	"qtrace/trace"
)

// An allocator may map or populate its memory page by page for ever, and never name or unmap any of it.

// crowding is in the state of an address space that has reached one of its limits.
type crowding struct {
	forgotten trace.Range // holds all the prefaults that no longer wait
	mappings  int         // that were left by the last joining
}

// await lets f wait for a buffer in r.
func (l *Ledger) await(p *Process, waiting *spans.Map[*prefault], r trace.Range, f *prefault) {
	if waiting.Set(r, f); waiting.Len() <= limits.Prefaults {
		return
	}
	waiting.Join(l.joinPrefaults)
	const kept = limits.Prefaults / 2
	if waiting.Len() <= kept {
		return
	}
	// A buffer is mostly named as soon as it is filled, or else cut from a large pool.
	all := slices.Collect(waiting.All())
	slices.SortStableFunc(all, func(x, y spans.Span[*prefault]) int { return cmp.Compare(y.Value.serial, x.Value.serial) })
	slices.SortStableFunc(all[kept/2:], func(x, y spans.Span[*prefault]) int { return cmp.Compare(y.Bytes(), x.Bytes()) })
	forgotten := &Ensure[crowding](&p.State).forgotten
	for _, span := range all[kept:] {
		waiting.Delete(span.Range)
		if forgotten.Empty() {
			*forgotten = span.Range
		}
		*forgotten = trace.Range{Start: min(forgotten.Start, span.Start), End: max(forgotten.End, span.End)}
	}
}

// joinPrefaults joins those that took a fault for each page, which leaves every buffer's count as it was.
func (l *Ledger) joinPrefaults(low, high spans.Span[*prefault]) (*prefault, bool) {
	x, y := low.Value, high.Value
	if x.faults != x.pages.Bytes()/l.PageSize || y.faults != y.pages.Bytes()/l.PageSize {
		return nil, false
	}
	pages := trace.Range{Start: low.Start, End: high.End}
	both := share{pages.Bytes() / l.PageSize, x.within(low.Range).time + y.within(high.Range).time}
	return &prefault{both, pages, x.phase, max(x.serial, y.serial)}, true
}

// joinMappings joins, if there are many, the older private mappings that hold no buffer. They are
// then known only as well as those from before the trace.
func (l *Ledger) joinMappings(p *Process) {
	if p.Mappings.Len() <= limits.Mappings {
		return
	}
	c := Ensure[crowding](&p.State)
	if p.Mappings.Len() <= 2*c.mappings {
		return
	}
	serials := make([]uint64, 0, p.Mappings.Len())
	for span := range p.Mappings.All() {
		serials = append(serials, span.Value.serial)
	}
	slices.Sort(serials)
	recent := serials[len(serials)-limits.Mappings/4]
	mayJoin := func(span spans.Span[Mapping]) bool {
		m := span.Value
		return m.serial < recent && !m.Shared && m.HugePage == 0 && (m.joined || m.IsPool() || !p.hasBufferInside(span.Range))
	}
	p.Mappings.Join(func(low, high spans.Span[Mapping]) (Mapping, bool) {
		return Mapping{Name: low.Value.Name, Found: true, joined: true}, low.Value.Name == high.Value.Name && mayJoin(low) && mayJoin(high)
	})
	c.mappings = p.Mappings.Len()
}

// hasBufferInside leaves out a buffer that is wider than r, as a registration of all memory is.
func (s *Space) hasBufferInside(r trace.Range) bool {
	for n := range s.Buffers.Within(r) {
		if n.Start >= r.Start {
			return true
		}
	}
	return false
}

// warnIfCrowded says what the limits of its address space may have cost a new buffer.
func (l *Ledger) warnIfCrowded(b *Buffer) {
	p, pages := b.Process, l.Pages(b.Range)
	if !b.shown || !p.Shown {
		return
	}
	if c := Find[crowding](&p.State); c != nil && overlap(c.forgotten, pages) && b.populate.faults+b.pin.faults < pages.Bytes()/l.PageSize {
		l.Warn(limits.PrefaultsWarning)
	}
	if pages == b.Range {
		return
	}
	if m, _ := p.Mappings.At(b.Start); m.Value.joined && !m.Value.IsPool() {
		l.Warn(limits.MappingsWarning)
	}
}
