package decode

import (
	"slices"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/code"
	"qtrace/trace"
)

func (d *Decoder) mremap(c *memoryCall) {
	if d.failed(c, c.Args[2]) {
		return
	}
	from, to := pages(c.Args[0], c.Args[1]), pages(uint64(c.Result), c.Args[2])
	from.Start, from.End = c.Args[0], max(from.End, c.Args[0])
	switch {
	case to.Start == from.Start:
		d.resize(c, from, to)
	case to.Bytes() == from.Bytes():
		// From Linux 6.17 this may move several mappings. What lies opposite the gaps between them stays.
		for _, run := range c.process.mappedRuns(from) {
			d.move(c, run, span(run.Start-from.Start+to.Start, run.Bytes()))
		}
	default:
		d.move(c, from, to)
	}
	d.populate(c, span(to.Start+from.Bytes(), to.Bytes()).Intersect(to))
}

// mappingAt returns the mapping at an address that is known to be mapped.
func (p *process) mappingAt(address uint64) *code.Mapping {
	if m := p.space.At(address).Value; m != nil {
		return m
	}
	return &code.Mapping{Name: anonName, Writable: true}
}

// mappedRuns cuts the gaps out of a range whose start is mapped. If even that is not known, it returns all of it.
func (p *process) mappedRuns(r trace.Range) (runs []trace.Range) {
	for s := range p.space.Within(r) {
		if part, last := s.Intersect(r), len(runs)-1; last >= 0 && runs[last].End == part.Start {
			runs[last].End = part.End
		} else {
			runs = append(runs, part)
		}
	}
	if len(runs) == 0 || runs[0].Start != r.Start {
		return []trace.Range{r}
	}
	return runs
}

func (d *Decoder) resize(c *memoryCall, from, to trace.Range) {
	added, event := trace.Range{Start: from.End, End: to.End}, c.mapEvent()
	event.Extends = true
	d.unmap(c, trace.Range{Start: to.End, End: from.End})
	d.mapRange(c.process, event, added, c.process.mappingAt(from.Start))
	d.mapAnnounced(c, added, true)
}

func (d *Decoder) move(c *memoryCall, from, to trace.Range) {
	p, flags := c.process, c.Args[3]
	kept, chosen := flags&unix.MREMAP_DONTUNMAP != 0, flags&unix.MREMAP_FIXED != 0
	parts := []code.Span{{Range: from, Value: p.mappingAt(from.Start)}}
	if known := slices.Collect(p.space.Within(from)); len(known) > 1 && known[0].Contains(from.Start) && from.Bytes() == to.Bytes() {
		parts = known
	}
	var carried []*slot
	if kept {
		d.makeRoom(c, from)
		for _, part := range parts {
			d.mapRange(p, c.mapEvent(), part.Intersect(from), part.Value)
		}
		d.mapAnnounced(c, from, true)
	} else {
		carried = p.carried(from)
		d.unmap(c, from)
	}
	if chosen {
		d.makeRoom(c, to)
	}
	for _, part := range parts {
		moved, at := *part.Value, to
		moved.Base += to.Start - from.Start
		if len(parts) > 1 {
			r := part.Intersect(from)
			at = span(r.Start-from.Start+to.Start, r.Bytes())
		}
		d.mapRange(p, c.mapEvent(), at, &moved)
	}
	d.emit(&trace.Move{Header: c.header, From: from, To: to, Kept: kept})
	d.mapAnnounced(c, to, chosen)
	d.moveAnnounced(c, carried, from, to)
}
