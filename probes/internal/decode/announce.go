package decode

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unsafe"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordAnnouncement, (*Decoder).onAnnouncement)
	register(kernel.RecordOneSlot, (*Decoder).onOneSlot)
}

// The announcement protocol, which docs/announce.md specifies.
const (
	// RegistryName is how /proc names a mapping of a registry.
	RegistryName  = "/memfd:qtrace-registry"
	registryMagic = "qtrace01"
	slotBytes     = uint64(unsafe.Sizeof(kernel.Slot{}))
	slotFree      = 0
	slotReady     = 2
	flagDontFork  = 1
)

func (d *Decoder) onAnnouncement(record kernel.Record) {
	r := kernel.As[kernel.Announcement](record)
	d.announceSlots(record, r.First, r.Slots[:r.Count])
}

func (d *Decoder) onOneSlot(record kernel.Record) {
	if r := kernel.As[kernel.OneSlot](record); r.Address != 0 {
		d.announceSlots(record, r.Address, []kernel.Slot{r.Slot})
	} else {
		d.announceSlots(record, 0, nil)
	}
}

// announceSlots gets no slots if they could not be read.
func (d *Decoder) announceSlots(record kernel.Record, first uint64, slots []kernel.Slot) {
	p := d.process(record.Head())
	if len(slots) == 0 {
		d.Incomplete(fmt.Sprintf("process %d announced a buffer in memory that could not be read", p.pid))
	}
	event := trace.Buffer{Header: d.header(record.Head()), Stack: p.context(record).Stack}
	for i := range slots {
		d.announce(p, first+uint64(i)*slotBytes, &slots[i], event, true)
	}
}

// announce decodes the new contents of the slot at an address.
func (d *Decoder) announce(p *process, address uint64, now *kernel.Slot, event trace.Buffer, mapped bool) {
	if last := p.announced.get(address); last != nil {
		if age := int32(now.Sequence - last.sequence); age == 0 || age < 0 && last.found {
			return
		}
		d.releaseSlot(p, address, event.Header, event.Stack)
		p.announced.remove(address)
	}
	p.announced.noteFilling(address, now)
	if now.State != slotReady {
		if event.Found {
			p.announced.set(slot{address: address, sequence: now.Sequence, found: true})
		}
		return
	}
	event.Range, event.Kind, event.Object = span(now.Address, now.Bytes), trace.Kind(now.Kind), trace.Object(now.Object)
	if event.Empty() || event.Start == 0 || event.Bytes() != now.Bytes {
		d.Warn(fmt.Sprintf("process %d announced a buffer with no valid range, which is left out", p.pid))
		return
	}
	// A later version of the protocol may have more of either.
	if event.Kind == trace.KindNone || event.Kind > trace.KindQueue {
		event.Kind = trace.KindQueue
	}
	if event.Object > trace.ObjectDEVX {
		event.Object = trace.ObjectNone
	}
	event.Source, event.Number, event.Name = trace.SourceAnnounced, now.Number, kernel.String(now.Name[:])
	event.DontFork = now.Flags&flagDontFork != 0
	ready := slot{address: address, sequence: now.Sequence, found: event.Found, event: &event, at: event.Range}
	// Its memory has been given up, or DONTFORK kept it from this child. The program may map there again.
	if !mapped {
		p.announced.set(ready.movedTo(trace.Range{}))
		return
	}
	p.announced.set(ready)
	d.nameSlot(p, &ready, event.Header)
}

// findAnnouncements reads one mapping of a registry. A slot that changes meanwhile is left to its marker.
func (d *Decoder) findAnnouncements(p *process, live Process, registry trace.Range, mappings []proc.Mapping) {
	const usedAt, chunkSlots, maxSlots = 12, 1024, 1 << 20
	header := live.Read(registry.Start, make([]byte, slotBytes))
	if len(header) == 0 {
		// A process that may not write files maps an empty one, and the segment right after it.
		if after := live.Read(registry.End, make([]byte, slotBytes)); bytes.HasPrefix(after, []byte(registryMagic)) {
			header, registry = after, span(registry.End, maxSlots*slotBytes)
		}
	}
	if uint64(len(header)) < slotBytes {
		d.Incomplete(fmt.Sprintf("the buffers that process %d announced cannot be read; run as root, or grant CAP_SYS_PTRACE", p.pid))
		return
	}
	if string(header[:len(registryMagic)]) != registryMagic {
		return // it is not set up yet, so all its slots are still to come
	}
	used := min(uint64(binary.LittleEndian.Uint32(header[usedAt:])), maxSlots)
	rest := span(registry.Start+slotBytes, (max(used, 1)-1)*slotBytes).Intersect(registry)
	first, second := make([]byte, chunkSlots*slotBytes), make([]byte, chunkSlots*slotBytes)
	for ; !rest.Empty(); rest.Start += chunkSlots * slotBytes {
		length := min(rest.Bytes(), chunkSlots*slotBytes)
		before, after := live.Read(rest.Start, first[:length]), live.Read(rest.Start, second[:length])
		for at := uint64(0); at+slotBytes <= uint64(min(len(before), len(after))); at += slotBytes {
			s := kernel.As[kernel.Slot](before[at:])
			if s.Sequence%2 != 0 || *s != *kernel.As[kernel.Slot](after[at:]) {
				continue
			}
			if s.State != slotFree {
				live.MarkBuffer(s.Address, s.Bytes)
			}
			d.announce(p, rest.Start+at, s, trace.Buffer{Header: d.Now(p.pid), Found: true}, anyMapped(mappings, span(s.Address, s.Bytes)))
		}
	}
}
