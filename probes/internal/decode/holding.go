package decode

import (
	"maps"
	"slices"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// holding is an object as [trace.Control] and [trace.Holding] events give it. It
// outlasts the kernel's own object where a driver replaces that to register it again.
type holding struct {
	trace.Range
	id      trace.ObjectID
	process *process
	device  string
	stack   *trace.Stack
	memory  *buffer
	key     handleKey
	umems   []uint64 // that are charged to it
	bytes   uint64
	number  uint32
	access  trace.Access
	object  trace.Object

	dmabuf, found, gone bool
}

// handleKey is how a call names an object. It is zero if the kernel's types are not known.
type handleKey struct {
	file   uint64
	handle uint32
}

// charge is one pin that counts in VmPin.
type charge struct {
	trace.Range
	program *program
	holder  *holding // nil until the call that took the pin has made its object
}

// holdings is what a program has pinned.
type holdings struct {
	pinnedBytes uint64 // as the kernel last counted them
	counted     bool
	// contexts hold the pins that have outlived their objects, by the number of the device's node.
	contexts map[uint32]*holding
}

func (h *holding) bufferID() trace.BufferID {
	if h.memory == nil || h.memory.process == nil {
		return 0
	}
	return h.memory.id
}

func (d *Decoder) emitHolding(h *holding, header trace.Header) {
	header.PID = h.process.pid
	d.emit(&trace.Holding{
		Header: header, Range: h.Range, Object: h.object, ID: h.id, Number: h.number, Device: h.device, Buffer: h.bufferID(),
		HeldBytes: h.bytes, Found: h.found, Gone: h.gone, Stack: h.stack,
	})
}

func (d *Decoder) newHolding(p *process, object trace.Object, device string, stack *trace.Stack) *holding {
	d.lastObject++
	return &holding{id: d.lastObject, process: p, object: object, device: device, stack: stack}
}

// hold takes an object that was committed or found, with the pins that were seen for it.
func (d *Decoder) hold(o *object, raw *kernel.Object, header trace.Header, pins []pin) {
	p := o.process
	c := d.known(header.PID).knownControl(header.TID)
	if o.held == nil && c != nil && c.Action == trace.ActionReregister && c.subject != nil {
		o.held, c.subject.gone = c.subject, false
	}
	if o.held == nil {
		var object trace.Object
		switch {
		case raw.Type != 0:
			object = o.Object.Object
		case c != nil: // the kernel's types are not known
			object = c.Object
		}
		if object == trace.ObjectNone {
			d.passToContext(p, o.special, o.stack, umemsOf(pins), header)
			return
		}
		o.held = d.newHolding(p, object, o.device, o.stack)
		o.held.found = o.found
	}
	h := o.held
	h.number, h.key = o.Number, handleKey{raw.File, raw.Handle}
	if raw.File != 0 {
		d.handles[h.key] = h
	}
	d.chargePins(o, raw.Uobject, pins)
	if h.object == trace.ObjectMR || h.object == trace.ObjectDEVX {
		if h.memory = o.memory(); h.memory == nil && len(pins) > 0 {
			h.memory = d.umems[pins[0].umem]
		}
		if h.memory != nil && c == nil {
			h.Range, h.dmabuf = h.memory.Range, h.memory.backing == trace.BackingDevice && h.bytes == 0
		}
	}
	if c != nil && c.subject == nil {
		c.take(h)
	} else if c == nil || c.subject != h {
		d.emitHolding(h, header)
	}
}

func umemsOf(pins []pin) (umems []uint64) {
	for _, pin := range pins {
		umems = append(umems, pin.umem)
	}
	return umems
}

// chargePins gives an object the pins that are no other's: those that were seen, and those that its table shows.
func (d *Decoder) chargePins(o *object, uobject uint64, seen []pin) {
	for _, pin := range seen {
		d.assign(pin.umem, o.held)
	}
	for _, pin := range o.Pins {
		umem := pin.Umem
		if umem == 0 {
			umem = uobject // the driver pins without a umem, and the charge ends with the object
		}
		if d.charges[umem] == nil {
			d.charges[umem] = &charge{Range: span(pin.Address, pin.Bytes), program: o.process.program}
		}
		d.assign(umem, o.held)
	}
	o.Pins = nil
}

func (d *Decoder) assign(umem uint64, h *holding) {
	if c := d.charges[umem]; c != nil && c.holder == nil {
		c.holder, h.umems = h, append(h.umems, umem)
		h.bytes += c.bytes()
	}
}

func (c *charge) bytes() uint64 { return c.Pages(kernel.PageSize).Bytes() }

// chargePin takes a pin, before its event is emitted.
func (d *Decoder) chargePin(p *process, umem uint64, event *trace.Pin) {
	c := p.knownControl(event.TID)
	if c != nil {
		c.pinTime, c.pinFaults = c.pinTime+event.Duration, c.pinFaults+event.Faults
	}
	if c != nil && event.Errno != 0 {
		event.For, event.Device = c.Object, d.deviceAt(c.special)
	}
	if event.Errno == 0 {
		d.uncharge(umem, event.Header, nil) // its release was not seen, and its address is in use again
		d.charges[umem] = &charge{Range: event.Range, program: p.program}
		if c != nil {
			c.umems = append(c.umems, umem)
		}
	}
	p.holdings.pinnedBytes, p.holdings.counted = event.PinnedBytes, true
}

// chargeLeftovers finds a holder for what a call pinned and no commit claimed.
func (d *Decoder) chargeLeftovers(p *process, c *control, header trace.Header) {
	if c.subject != nil && !c.subject.gone {
		for _, umem := range c.umems {
			d.assign(umem, c.subject)
		}
		return
	}
	d.passToContext(p, c.special, c.stack, c.umems, header)
}

// passToContext gives the open device those of some pins that have no holder.
func (d *Decoder) passToContext(p *process, special uint32, stack *trace.Stack, umems []uint64, header trace.Header) {
	if !slices.ContainsFunc(umems, func(umem uint64) bool { return d.charges[umem] != nil && d.charges[umem].holder == nil }) {
		return
	}
	if p.holdings.contexts == nil {
		p.holdings.contexts = map[uint32]*holding{}
	}
	h := p.holdings.contexts[special]
	if h == nil || h.gone {
		h = d.newHolding(p, trace.ObjectContext, d.deviceAt(special), stack)
		p.holdings.contexts[special] = h
	}
	for _, umem := range umems {
		d.assign(umem, h)
	}
	d.emitHolding(h, header)
}

// unpin takes the release of a umem by a thread of p.
func (d *Decoder) unpin(p *process, r *kernel.Unpin, header trace.Header) {
	c := d.charges[r.Umem]
	if c == nil {
		return // on-demand or dma-buf memory, or that of an object which could not be read
	}
	if p != nil && p.program == c.program && r.PinnedPages != 0 {
		c.program.holdings.pinnedBytes = r.PinnedPages * kernel.PageSize
	}
	// The event of the call or of the object's end tells what the holder has left.
	var quiet *holding
	if o := d.objects[r.Destroying]; o != nil {
		quiet = o.held
	} else if call := p.knownControl(header.TID); call != nil {
		quiet = call.subject
	}
	d.endCharge(r.Umem, header, quiet)
}

// endCharge emits an Unpin.
func (d *Decoder) endCharge(umem uint64, header trace.Header, quiet *holding) {
	c := d.charges[umem]
	counts := &c.program.holdings
	counts.pinnedBytes -= min(counts.pinnedBytes, c.bytes())
	if !slices.Contains(c.program.users, d.known(header.PID)) {
		header.PID = c.program.users[0].pid
	}
	d.emit(&trace.Unpin{Header: header, Range: c.Range, PinnedBytes: counts.pinnedBytes})
	d.uncharge(umem, header, quiet)
}

// uncharge takes a pin from its holder, which gets an event unless it is quiet.
func (d *Decoder) uncharge(umem uint64, header trace.Header, quiet *holding) {
	c := d.charges[umem]
	if delete(d.charges, umem); c == nil || c.holder == nil {
		return
	}
	h := c.holder
	h.umems, h.bytes = slices.DeleteFunc(h.umems, func(other uint64) bool { return other == umem }), h.bytes-c.bytes()
	h.gone = h.gone || h.object == trace.ObjectContext && len(h.umems) == 0
	if h != quiet {
		d.emitHolding(h, header)
	}
}

// letGo ends the holding of an object. Unless unpinsSeen, the pins that it still has end with it.
func (d *Decoder) letGo(o *object, uobject uint64, header trace.Header, unpinsSeen bool) {
	h := o.held
	if h == nil {
		return
	}
	c := d.known(header.PID).knownControl(header.TID)
	if c != nil && c.subject == nil && c.Action.Destroys() {
		c.take(h)
	}
	for _, umem := range slices.Clone(h.umems) {
		if !unpinsSeen || umem == uobject {
			d.endCharge(umem, header, h)
		}
	}
	if d.handles[h.key] == h {
		delete(d.handles, h.key)
	}
	shared := h.umems
	for _, umem := range shared {
		d.charges[umem].holder = nil
	}
	h.umems, h.bytes, h.gone = nil, 0, true
	if c == nil || c.subject != h {
		d.emitHolding(h, header)
	}
	d.passToContext(h.process, o.special, h.stack, shared, header)
}

// firstUsage emits a process's limits as it starts to use RDMA. It has run on since, so what /proc says of its pins is of no use.
func (d *Decoder) firstUsage(p *process) {
	live := d.machine.Open(p.pid)
	if live == nil {
		return
	}
	defer live.Close()
	if event := live.Usage(); event != nil {
		if event.Header = d.Now(p.pid); p.holdings.counted {
			event.PinnedBytes = p.holdings.pinnedBytes
		}
		d.emit(event)
	}
}

// forgetHoldings is for an exec or an exit, which ends them without events.
func (d *Decoder) forgetHoldings(p *process) {
	for uobject, o := range p.objects {
		switch h := o.held; {
		case h == nil:
		case h.process.program != p.program && d.known(h.process.pid) == h.process:
			// A child has registered its parent's memory region again, and the driver made a new object for that.
			o.process, o.rings, h.process.objects[uobject] = h.process, nil, o
			delete(p.objects, uobject)
		case d.handles[h.key] == h:
			delete(d.handles, h.key)
		}
	}
	if !p.usesRDMA && !p.holdings.counted {
		return
	}
	for umem, c := range d.charges {
		switch {
		case c.program != p.program:
		case c.holder != nil && c.holder.process.program != p.program: // a child has changed an object of its parent's
			d.uncharge(umem, d.Now(p.pid), nil)
		default:
			delete(d.charges, umem)
		}
	}
}

// passHoldings gives heir what p holds in the program that they shared.
func (p *process) passHoldings(heir *process) {
	held := slices.Collect(maps.Values(p.holdings.contexts))
	for _, o := range p.objects {
		held = append(held, o.held)
	}
	for _, h := range held {
		if h != nil && h.process == p {
			h.process = heir
		}
	}
}
