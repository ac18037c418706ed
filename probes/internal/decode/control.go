package decode

import (
	"maps"
	"slices"
	"time"

	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordControl, (*Decoder).onControl)
	register(kernel.RecordControlEnd, (*Decoder).onControlEnd)
}

// control is a call on a device file that has not returned.
type control struct {
	driver.Control
	known   bool         // it gets an event; otherwise only its stack is of use
	header  trace.Header // of its start
	file    uint64
	special uint32
	stack   *trace.Stack

	subject     *holding // what it has made, or names
	bytesBefore uint64   // that subject held
	umems       []uint64 // that it has pinned
	pinTime     time.Duration
	pinFaults   uint64
}

func (d *Decoder) onControl(record kernel.Record) {
	r := kernel.As[kernel.Control](record)
	p, header := d.process(&r.Head), d.header(&r.Head)
	d.abandonControl(p, header) // the end of its last call was lost
	p.holdings.pinnedBytes, p.holdings.counted = r.PinnedPages*kernel.PageSize, true

	d.nameCaller(p, record)
	c := &control{header: header, file: r.File, special: r.Special, stack: p.context(record).Stack}
	c.Control, c.known = driver.ParseControl(driver.ControlRequest{
		Command: r.Command, Type: driver.ObjectType(r.Object), Method: r.Method, Data: r.Request[:],
		Attribute: func(id uint16) (uint64, bool) {
			for _, attribute := range r.Attrs[:min(int(r.AttrCount), len(r.Attrs))] {
				if attribute.Id == id {
					return attribute.Data, true
				}
			}
			return 0, false
		},
	})
	if h := d.handles[handleKey{c.file, c.Handle}]; c.known && !c.Action.Creates() && h != nil {
		// The kernel refuses a handle of another type.
		if c.Object == h.object || c.Object == trace.ObjectNone {
			c.Object = h.object
			c.take(h)
		}
	}
	c.known = c.known && c.Object != trace.ObjectNone
	if p.controls == nil {
		p.controls = map[int]*control{}
	}
	p.controls[header.TID] = c
}

func (c *control) take(h *holding) { c.subject, c.bytesBefore = h, h.bytes }

// stackOf returns the stack of a record, or else of the call that its thread is in.
func (p *process) stackOf(record kernel.Record) *trace.Stack {
	stack := p.context(record).Stack
	if c := p.controls[int(record.Head().Tid)]; stack == nil && c != nil {
		return c.stack
	}
	return stack
}

// knownControl returns the call that a thread is in, if that will get an event. p may be nil.
func (p *process) knownControl(tid int) *control {
	if p != nil && p.controls[tid] != nil && p.controls[tid].known {
		return p.controls[tid]
	}
	return nil
}

func (d *Decoder) onControlEnd(record kernel.Record) {
	r := kernel.As[kernel.ControlEnd](record)
	p, header := d.process(&r.Head), d.header(&r.Head)
	p.holdings.pinnedBytes, p.holdings.counted = r.PinnedPages*kernel.PageSize, true
	c := p.knownControl(header.TID)
	if c == nil {
		d.abandonControl(p, header)
		return
	}
	c.stack = p.stackOf(record)
	d.chargeLeftovers(p, c, header)
	delete(p.controls, header.TID)

	event := d.controlEvent(p, c, header, r.Result >= 0)
	event.Errno, event.Duration, event.Faults = errnoOf(r.Result), time.Duration(r.Duration), r.Faults
	event.Unfinished, event.Killed = r.Killed, r.Killed
	event.Delay = p.takeDelay(header.TID, event.Duration)
	d.emit(event)
	// A call can fail after it has made or destroyed its object, if the reply cannot be written.
	if h := c.subject; h != nil && (h.gone != (c.Action.Destroys() && event.Succeeded()) || c.Action.Creates() && !event.Succeeded()) {
		d.emitHolding(h, header)
	}
}

// controlEvent fills in all but the outcome of a call.
func (d *Decoder) controlEvent(p *process, c *control, header trace.Header, succeeded bool) *trace.Control {
	event := &trace.Control{
		Header: header, Action: c.Action, Object: c.Object, DMABuf: c.DMABuf, PinTime: c.pinTime, PinFaults: c.pinFaults,
		PinnedBytes: p.holdings.pinnedBytes, Stack: c.stack,
	}
	h := c.subject
	if h != nil {
		event.ID, event.Number, event.Device, event.Range, event.Access, event.HeldBytes = h.id, h.number, h.device, h.Range, h.access, h.bytes
		event.Buffer, event.DMABuf = h.bufferID(), event.DMABuf || h.dmabuf
		if h.gone {
			event.HeldBytes = c.bytesBefore
		}
	} else {
		event.Device = d.deviceAt(c.special)
	}
	if c.HasRange {
		event.Range = span(c.Address, c.Bytes)
	}
	if c.HasAccess {
		event.Access = c.Access
	}
	if h != nil && succeeded {
		h.Range, h.access, h.dmabuf = event.Range, event.Access, event.DMABuf
	}
	return event
}

// abandonControl forgets the call of a thread, if any, and reports what became of its object.
func (d *Decoder) abandonControl(p *process, header trace.Header) {
	c := p.controls[header.TID]
	if c == nil {
		return
	}
	d.chargeLeftovers(p, c, header)
	delete(p.controls, header.TID)
	if c.subject != nil {
		d.emitHolding(c.subject, header)
	}
}

func (d *Decoder) hasLostRecords() bool { return d.LostRecords != nil && d.LostRecords() }

// EndControls reports the calls that threads are in at the end of the trace. Once records
// have been lost it reports none, since such a call looks just like one whose end was lost.
func (d *Decoder) EndControls() {
	lost := d.hasLostRecords()
	for _, pid := range d.Processes() {
		p := d.processes[pid]
		for _, tid := range slices.Sorted(maps.Keys(p.controls)) {
			header := d.Now(pid)
			header.TID = tid
			c := p.knownControl(tid)
			if d.abandonControl(p, header); c != nil && !lost {
				event := d.controlEvent(p, c, header, false)
				event.Duration, event.Unfinished = max(header.Time-c.header.Time, 0), true
				d.emit(event)
			}
		}
	}
}
