package decode

import (
	"slices"

	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// What becomes of an announced buffer when its process forks, or its memory is replaced or moved.

// nameSlot emits the buffer of a ready slot, at the place where its memory is now.
func (d *Decoder) nameSlot(p *process, s *slot, header trace.Header) {
	event := *s.event
	event.Header, event.Range = header, s.at
	p.announced.named[s.address] = d.name(p, event)
}

func (d *Decoder) releaseSlot(p *process, address uint64, header trace.Header, stack *trace.Stack) {
	d.release(p.announced.named[address], header, stack)
	delete(p.announced.named, address)
}

// inheritedIn returns the slots of the buffers in r that came with a fork, and have had no event since.
func (p *process) inheritedIn(r trace.Range) []*slot {
	if !p.announced.inherited {
		return nil
	}
	return slices.DeleteFunc(p.announced.overlapping(r), func(s *slot) bool {
		return p.announced.named[s.address] != nil || s.at.Intersect(r).Empty()
	})
}

// nameInherited is for a range that a process is using. A child that only execs thus gets no buffers.
func (d *Decoder) nameInherited(p *process, r trace.Range, header trace.Header) {
	for _, s := range p.inheritedIn(r) {
		if !s.event.DontFork {
			d.nameSlot(p, s, header)
		}
	}
}

// nameHeirs names all that a daemon has inherited: the process that announced it is gone, so no other has it.
func (d *Decoder) nameHeirs(p *process) {
	if !p.announced.inherited || d.Traces(p.parent) {
		return
	}
	live := d.machine.Open(p.pid)
	if live == nil {
		return
	}
	defer live.Close()
	facts, err := live.Inspect()
	if err != nil {
		return
	}
	mappings, _ := live.Mappings(facts.Mm) // without them it cannot be told what DONTFORK has kept away
	for _, s := range p.inheritedIn(everything) {
		if !s.event.DontFork && anyMapped(mappings, s.at) {
			d.nameSlot(p, s, d.Now(p.pid))
		}
	}
}

// anyMapped takes mappings in the order of their addresses.
func anyMapped(mappings []proc.Mapping, r trace.Range) bool {
	first, _ := slices.BinarySearchFunc(mappings, r.Start, func(m proc.Mapping, start uint64) int {
		if m.End <= start {
			return -1
		}
		return 1
	})
	return first < len(mappings) && mappings[first].Start < r.End
}

func covers(outer, inner trace.Range) bool { return !inner.Empty() && outer.Intersect(inner) == inner }

// unmapAnnounced ends the buffers whose memory is all given up. Their slots are kept, as the program may map there again.
func (d *Decoder) unmapAnnounced(c *memoryCall, r trace.Range) {
	p := c.process
	for _, s := range p.announced.overlapping(r) {
		if covers(r, s.at) {
			d.releaseSlot(p, s.address, c.header, c.stack)
			p.announced.set(s.movedTo(trace.Range{}))
		}
	}
}

func (s *slot) movedTo(at trace.Range) slot {
	moved := *s
	moved.at = at
	return moved
}

// mapAnnounced is for a new mapping. If the program chose its address, it is new memory for the buffers
// that were announced there. If the kernel did, it fills a hole, and has nothing to do with them.
func (d *Decoder) mapAnnounced(c *memoryCall, r trace.Range, chosen bool) {
	p := c.process
	for _, s := range p.announced.overlapping(r) {
		b, here := p.announced.named[s.address], s.at.Intersect(r)
		switch {
		case !chosen:
			if b == nil && (s.at.Empty() || !here.Empty()) {
				p.announced.set(slot{address: s.address, sequence: s.sequence, found: s.found})
			}
		case here.Empty():
			d.moveSlot(c, s, s.event.Range)
		case b != nil:
			d.emit(&trace.Remap{Header: c.header, Range: here, ID: b.id})
		}
	}
}

func (d *Decoder) moveSlot(c *memoryCall, s *slot, to trace.Range) {
	moved := s.movedTo(to)
	d.releaseSlot(c.process, s.address, c.header, c.stack)
	c.process.announced.set(moved)
	d.nameSlot(c.process, &moved, c.header)
}

// carried returns the slots of the buffers that move with a range.
func (p *process) carried(from trace.Range) []*slot {
	return slices.DeleteFunc(p.announced.overlapping(from), func(s *slot) bool { return !covers(from, s.at) })
}

// moveAnnounced names buffers again at the place that mremap has taken their memory to.
func (d *Decoder) moveAnnounced(c *memoryCall, carried []*slot, from, to trace.Range) {
	for _, s := range carried {
		at := span(s.at.Start-from.Start+to.Start, s.at.Bytes()).Intersect(to)
		if now := c.process.announced.get(s.address); !at.Empty() && now.at != at {
			d.moveSlot(c, s, at)
		}
	}
}
