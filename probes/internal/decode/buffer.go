package decode

import (
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// buffer is a range that has had its [trace.Buffer].
type buffer struct {
	trace.Range
	id      trace.BufferID
	process *process // nil once it has ended
	backing trace.Backing
	umem    uint64 // that pins it, or 0
	// mappingOnly says that it is a mapping of a device that no kernel object holds, so that unmapping it ends it.
	mappingOnly bool
	extended    bool // it is a send queue with the ibv_wr_* functions
}

func (b *buffer) before(other *buffer) bool {
	return b.Start < other.Start || b.Start == other.Start && b.id < other.id
}

// name emits a buffer, and gives it its id.
func (d *Decoder) name(p *process, event trace.Buffer) *buffer {
	if event.Source != trace.SourceAnnounced {
		d.nameInherited(p, event.Range, event.Header)
	}
	p.mayOwn = true
	d.lastBuffer++
	event.ID = d.lastBuffer
	event.Checked = event.Backing == trace.BackingPinned && p.pinned.frames.holds(event.Pages(kernel.PageSize))
	b := &buffer{Range: event.Range, id: event.ID, process: p, backing: event.Backing}
	p.buffers.ReplaceOrInsert(b)
	d.unsurveyed = append(d.unsurveyed, b)
	d.emit(&event)
	return b
}

// drop ends a buffer, if it is live, without an event.
func (b *buffer) drop() {
	if b.process != nil {
		b.process.buffers.Delete(b)
		b.process = nil
	}
}

// release ends a buffer, if there is one and it is live.
func (d *Decoder) release(b *buffer, header trace.Header, stack *trace.Stack) {
	if b != nil && b.process != nil {
		header.PID = b.process.pid // a child or the removal of a driver can destroy it too
		d.endWaits(b.process, false, func(w *wait) bool { return w.began == 0 && b.Contains(w.fault.Address) })
		b.drop()
		d.emit(&trace.Release{Header: header, ID: b.id, Stack: stack})
	}
}

// releaseWithin ends the buffers that go with the unmapping of a range.
func (d *Decoder) releaseWithin(p *process, r trace.Range, header trace.Header, stack *trace.Stack) {
	var ended []*buffer
	p.buffers.AscendGreaterOrEqual(&buffer{Range: r}, func(b *buffer) bool {
		if b.mappingOnly && b.End <= r.End {
			ended = append(ended, b)
		}
		return b.Start < r.End
	})
	for _, b := range ended {
		d.release(b, header, stack)
	}
}
