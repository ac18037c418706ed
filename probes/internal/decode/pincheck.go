package decode

import (
	"encoding/binary"
	"slices"
	"time"

	"qtrace/internal/spans"
	"qtrace/probes/internal/code"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() { register(kernel.RecordFrames, (*Decoder).onFrames) }

// pinnedMemory is what it takes to tell whether a process still has the pages that it pinned.
type pinnedMemory struct {
	byUmem map[uint64]*heldPin
	frames frameTable
	// unchecked has the pins whose frames are not in the table. Of two that overlap, it has the later.
	unchecked spans.Map[*heldPin]
	// unmapped has the shared memory that was at an address before the last munmap.
	unmapped spans.Map[*code.Mapping]
}

// heldPin is a live umem.
type heldPin struct {
	trace.Range // whole pages; empty until its scatter list has been read, if it came before the trace
	umem        uint64
	process     *process // nil once it has been released
	since       time.Duration
	checked     bool      // its frames are in the table
	buffers     []*buffer // only if it is not checked
	queued      bool      // for comparePins
	faulted     bool      // on a page that only its scatter list can tell from the pinned one
}

func (d *Decoder) addPin(p *process, umem uint64, r trace.Range, now time.Duration, framesFollow bool) *heldPin {
	d.removePin(p, umem) // another process has released it, and its address is in use again
	if p.pinned.byUmem == nil {
		p.pinned.byUmem = map[uint64]*heldPin{}
	}
	p.mayOwn = true
	pin := &heldPin{Range: r.Pages(kernel.PageSize), umem: umem, process: p, since: now}
	p.pinned.byUmem[umem] = pin
	p.pinned.unmapped.Delete(pin.Range)
	if !framesFollow || !d.keepFrames(pin) {
		p.pinned.unchecked.Set(pin.Range, pin)
	}
	return pin
}

// keepFrames makes room for a pin's frames, if there is any left.
func (d *Decoder) keepFrames(pin *heldPin) bool {
	if d.frameBlocks+blocksFor(pin.Range) > maxFrameBlocks {
		return false
	}
	table := &pin.process.pinned.frames
	d.frameBlocks -= len(table.blocks)
	table.pin(pin.Range)
	d.frameBlocks += len(table.blocks)
	pin.checked = true
	return true
}

func (d *Decoder) removePin(p *process, umem uint64) {
	memory := &p.pinned
	pin := memory.byUmem[umem]
	if pin == nil {
		return
	}
	delete(memory.byUmem, umem)
	if pin.process = nil; pin.checked {
		d.frameBlocks -= len(memory.frames.blocks)
		memory.frames.unpin(pin.Range)
		d.frameBlocks += len(memory.frames.blocks)
		return
	}
	for _, span := range slices.Collect(memory.unchecked.Within(pin.Range)) {
		if span.Value == pin {
			memory.unchecked.Delete(span.Range)
		}
	}
}

func (d *Decoder) forgetPins(p *process) {
	for _, pin := range p.pinned.byUmem {
		pin.process = nil
	}
	d.frameBlocks -= len(p.pinned.frames.blocks)
	p.pinned = pinnedMemory{}
}

// servedBy says which umem pins a buffer. It may be 0.
func (d *Decoder) servedBy(b *buffer, umem uint64, found bool) {
	if umem == 0 || b.backing != trace.BackingPinned {
		return
	}
	b.umem = umem
	pin := b.process.pinned.byUmem[umem]
	if pin == nil && found {
		pin = d.addPin(b.process, umem, trace.Range{}, 0, false)
		d.queue(pin)
	}
	if pin != nil && !pin.checked {
		pin.buffers = append(slices.DeleteFunc(pin.buffers, func(b *buffer) bool { return b.process == nil }), b)
	}
}

// checks gathers the results for neighbouring pages into events.
type checks struct {
	emit func(trace.Event)
	next trace.PinCheck
}

func (c *checks) add(address uint64, replaced bool) {
	if c.next.Empty() || c.next.End != address || c.next.Replaced != replaced {
		c.flush()
		c.next.Start, c.next.Replaced = address, replaced
	}
	c.next.End = address + kernel.PageSize
}

func (c *checks) flush() {
	if !c.next.Empty() {
		c.emit(new(c.next))
		c.next.Range = trace.Range{}
	}
}

// see compares the frame at a page's address, which is 0 if there is none, with the pinned one.
func (c *checks) see(table *frameTable, address, frame uint64, justPinned bool) {
	page, pinned := table.at(address)
	switch {
	case !pinned:
		return
	case frame == 0 || page.frame == 0:
	case frame != page.frame:
		c.add(address, true)
		table.set(address, 0)
	case page.dropped:
		c.add(address, false)
		table.set(address, frame)
	}
	if justPinned {
		table.set(address, frame)
	}
}

func (d *Decoder) onFrames(record kernel.Record) {
	r, entries := kernel.As[kernel.Frames](record), record.Tail()
	p := d.known(int(r.Head.Pid))
	if p == nil {
		return
	}
	c := checks{d.emit, trace.PinCheck{Header: d.header(&r.Head)}}
	for i := range uint64(r.Pages) {
		entry := r.Huge + i*kernel.PageSize
		if r.Huge == 0 {
			entry = binary.LittleEndian.Uint64(entries[8*i:])
		}
		c.see(&p.pinned.frames, r.Address+i*kernel.PageSize, kernel.Entry(entry).Page(), r.Moment == kernel.MomentPin)
	}
	c.flush()
}

// checkFault takes the fault that is about to be emitted.
func (d *Decoder) checkFault(p *process, r *kernel.Fault) {
	if len(p.pinned.byUmem) == 0 || r.Flags&kernel.FaultFailed != 0 {
		return
	}
	address, after := r.Address&^(kernel.PageSize-1), uint64(0)
	if r.Flags&kernel.FaultEnded != 0 {
		after = kernel.Entry(r.After).Page()
	}
	c := checks{d.emit, trace.PinCheck{Header: d.fault.Header, Stack: d.fault.Stack}}
	page, _ := p.pinned.frames.at(address)
	c.see(&p.pinned.frames, address, after, false)

	// A private page that has left the page table never comes back by a fault. A shared one may.
	isNew := d.fault.Cause == trace.CauseFirstTouch || d.fault.Cause == trace.CauseFile || d.fault.Cause == trace.CauseCopyOnWrite
	mapping := p.space.At(address).Value
	private := mapping != nil && !mapping.Shared
	unchecked, isUnchecked := p.pinned.unchecked.At(address)
	switch {
	case !isNew:
	case after == 0 && page.dropped && private: // with no durations, the end of a fault is not seen
		c.add(address, true)
		p.pinned.frames.set(address, 0)
	// A fault that began before the pin may be the one that brought the pinned page.
	case !isUnchecked || unchecked.Value.since >= d.fault.Time:
	case private:
		for _, b := range unchecked.Value.buffers {
			if b.process != nil && b.Pages(kernel.PageSize).Contains(address) {
				d.emit(&trace.PinCheck{Header: d.fault.Header, Range: pages(address, 1), ID: b.id, Replaced: true, Stack: d.fault.Stack})
			}
		}
	default:
		unchecked.Value.faulted = true
		d.queue(unchecked.Value)
	}
	c.flush()
}

func dropsPages(advice trace.Advice) bool {
	return advice == trace.AdviceDontNeed || advice == trace.AdviceDontNeedLocked || advice == trace.AdviceRemove || advice == trace.AdviceGuardInstall
}

func (p *process) notePagesDropped(r trace.Range) { p.pinned.frames.drop(r) }

// noteUnmap comes while the space still has the mappings.
func (p *process) noteUnmap(r trace.Range) {
	const maxUnmapped = 4096
	memory := &p.pinned
	if len(memory.byUmem) == 0 {
		return
	}
	p.notePagesDropped(r)
	if memory.unmapped.Len() >= maxUnmapped {
		memory.unmapped = spans.Map[*code.Mapping]{}
	}
	for span := range p.space.Within(r) {
		// What was there first is what was pinned.
		for _, gap := range gapsIn(&memory.unmapped, span.Intersect(r)) {
			memory.unmapped.Set(gap, span.Value)
		}
	}
}

func gapsIn[V any](m *spans.Map[V], r trace.Range) (gaps []trace.Range) {
	for span := range m.Within(r) {
		gaps, r.Start = append(gaps, trace.Range{Start: r.Start, End: span.Start}), span.End
	}
	return append(gaps, r)
}

// checkMapping takes a new mapping. If it shows the same shared memory at the
// same place as before, the pinned pages are back, although they are not yet in the page table.
func (d *Decoder) checkMapping(p *process, header trace.Header, r trace.Range, m *code.Mapping) {
	memory := &p.pinned
	for _, span := range slices.Collect(memory.unmapped.Within(r)) {
		if old := span.Value; m.Shared && old.Memory == m.Memory && old.Base == m.Base && memory.hasPinIn(span.Intersect(r)) {
			d.emit(&trace.PinCheck{Header: header, Range: span.Intersect(r)})
			memory.unmapped.Delete(span.Intersect(r))
		}
	}
	for span := range memory.unchecked.Within(r) {
		d.queue(span.Value)
	}
}

func (m *pinnedMemory) hasPinIn(r trace.Range) bool {
	for range m.frames.pagesIn(r) {
		return true
	}
	return m.unchecked.Overlaps(r)
}

func memoryOf(file code.Identity) code.Memory {
	return code.Memory{Device: file.Device, Inode: file.Inode}
}

// newMemory stands for anonymous shared memory.
func (d *Decoder) newMemory() code.Memory {
	d.lastMemory++
	return code.Memory{Inode: d.lastMemory}
}
