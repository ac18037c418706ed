package decode

import (
	"fmt"
	"slices"

	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordCommit, (*Decoder).onCommit)
	register(kernel.RecordDestroy, (*Decoder).onDestroy)
}

// object is a live RDMA object that owns memory.
type object struct {
	driver.Object
	process *process
	driver  driver.ID
	device  string
	special uint32
	file    uint64
	thread  int
	stack   *trace.Stack
	found   bool
	rings   []*ring
	arrays  []*ring  // inferred
	held    *holding // nil for an object that is no registration and no queue
}

// ring is one range of an object as its driver describes it. Its buffer is nil until its address is known.
type ring struct {
	driver.Ring
	object *object
	buffer *buffer
}

// mappingKey identifies memory that a device offers for mapping.
type mappingKey struct {
	special uint32
	offset  uint64
}

func (d *Decoder) onCommit(record kernel.Record) {
	r := kernel.As[kernel.Commit](record)
	p, header := d.process(&r.Head), d.header(&r.Head)
	pins := p.finishCall(header.TID).pins
	raw := &r.Object
	if !d.machine.Describe(raw).DriverTable {
		raw = d.readAgain(p, raw)
	}
	o := d.commit(p, raw, header, p.stackOf(record), false)
	d.claimPins(o, header, pins)
	d.hold(o, raw, header, pins)
	d.checkPinsWereSeen(o, header, pins)
}

// readAgain is for an object that came between the loading of its driver and of that driver's tables.
func (d *Decoder) readAgain(p *process, raw *kernel.Object) *kernel.Object {
	if !d.machine.HasDriverTable(driver.ID(raw.Driver), driver.ObjectType(raw.Type)) {
		return raw
	}
	live := d.machine.Open(p.pid)
	if live == nil {
		return raw
	}
	defer live.Close()
	again, ok := live.Object(raw.Uobject, kernel.UverbsFile{Address: raw.File, Special: raw.Special})
	if !ok || again.Type != raw.Type || again.UserHandle != raw.UserHandle {
		return raw
	}
	return &again
}

// commit adds an object that is new, or updates one that may have changed.
func (d *Decoder) commit(p *process, raw *kernel.Object, header trace.Header, stack *trace.Stack, found bool) *object {
	description := d.machine.Describe(raw)
	now := description.Object
	if !description.HasTable && raw.Type == 0 {
		now.Object = objectCreatedIn(stack)
	}

	o := d.objects[raw.Uobject]
	if o != nil && (o.Object.Object != now.Object || o.Number != now.Number || o.file != raw.File) {
		d.destroy(raw.Uobject, header, nil, false) // its end was not seen, and its address is in use again
		o = nil
	}
	changed := o != nil
	if !changed {
		d.startRDMA(p)
		p.mayOwn = true
		o = &object{process: p, driver: driver.ID(raw.Driver), special: raw.Special, file: raw.File}
		o.device = d.device(header, raw)
		d.objects[raw.Uobject], p.objects[raw.Uobject] = o, o
	}
	o.Object, o.thread, o.stack, o.found = now, header.TID, stack, found
	// Only the search for a queue's arrays reads these again, and there may be very many registrations.
	if now.Object == trace.ObjectMR {
		o.Rings = nil
	}
	if !description.DriverTable && (now.Object != trace.ObjectNone || raw.Type == 0) {
		d.reportNoTable(o)
		p.lastWithoutTable = o
		return o
	}
	o.rings = d.update(o, o.rings, now.Rings, header, func(r *ring) { d.place(r, header, changed && !found) })
	if o.DEVX && !changed {
		d.addDEVX(o, header)
	}
	if o.Object.Object == trace.ObjectMR && !changed {
		const maxRecent = 64
		p.recentMRs = append(p.recentMRs[max(len(p.recentMRs)-maxRecent, 0):], o)
	}
	return o
}

// update makes the rings of an object those that are wanted, and keeps the ones that have not changed.
func (d *Decoder) update(o *object, have []*ring, wanted []driver.Ring, header trace.Header, add func(*ring)) []*ring {
	have = slices.DeleteFunc(have, func(r *ring) bool {
		// A keyed ring's description stays the same when a resize gives it other memory.
		if slices.Contains(wanted, r.Ring) && (r.Join != driver.ByKey || r.Kind != trace.KindCQ || o.found || !o.process.hasNewMR(o)) {
			return false
		}
		d.endRing(r, header, o.stack)
		return true
	})
	for _, want := range wanted {
		if !slices.ContainsFunc(have, func(r *ring) bool { return r.Ring == want }) {
			r := &ring{Ring: want, object: o}
			have = append(have, r)
			add(r)
		}
	}
	return have
}

func (d *Decoder) endRing(r *ring, header trace.Header, stack *trace.Stack) {
	if r.Join == driver.ByOffset {
		delete(r.object.process.unmappedRings, mappingKey{r.object.special, r.Key})
	}
	d.release(r.buffer, header, stack)
}

// event returns the Buffer of a range that belongs to the object.
func (o *object) event(header trace.Header, kind trace.Kind, r trace.Range, backing trace.Backing) trace.Buffer {
	header.PID = o.process.pid
	return trace.Buffer{
		Header: header, Range: r, Kind: kind, Object: o.Object.Object, Number: o.Number,
		Device: o.device, Backing: backing, Found: o.found, Stack: o.stack,
	}
}

// place names a ring, or arranges for that, by the way in which its driver lets it be found.
func (d *Decoder) place(r *ring, header trace.Header, resized bool) {
	o, p := r.object, r.object.process
	if r.Join == driver.ByOffset {
		p.unmappedRings[mappingKey{o.special, r.Key}] = r
		return
	}
	// A late attach has another way, once it has seen every registration.
	if holder := p.holderOf(r, resized); holder != nil || r.Join != driver.ByKey || !o.found {
		d.nameRing(r, holder, header)
	}
}

// nameRing names a ring in place of the registration that holds it, which may be nil.
func (d *Decoder) nameRing(r *ring, holder *buffer, header trace.Header) {
	o, at := r.object, span(r.Address, r.Bytes)
	switch {
	case r.Join != driver.None && holder == nil:
		d.Incomplete(fmt.Sprintf("%s %s %d: the registration that holds its %s was not found", o.device, o.Object.Object, o.Number, r.Kind))
		return
	case r.Join != driver.None && r.Bytes == 0:
		at = span(holder.Start+r.Address, holder.Bytes()).Intersect(holder.Range)
	case r.Join != driver.None:
		at = span(holder.Start+r.Address, r.Bytes).Intersect(holder.Range)
	}
	if at.Empty() && r.Backing != trace.BackingOnDemand {
		return
	}
	event := o.event(header, r.Kind, at, r.Backing)
	if holder != nil {
		holder.drop()
		event.Replaces = holder.id
	}
	event.DeviceWatched = r.Backing == trace.BackingOnDemand && d.machine.Abilities().DeviceFaults
	r.buffer = d.name(o.process, event)
	o.process.onDemand.add(r.Umem, r.buffer)
	if holder != nil {
		d.servedBy(r.buffer, holder.umem, o.found)
	} else {
		d.servedBy(r.buffer, r.Umem, o.found)
	}
}

// holderOf returns the registration that the provider made for a ring, or nil.
func (p *process) holderOf(r *ring, resized bool) *buffer {
	o := r.object
	if o.Object.Object == trace.ObjectMR {
		return nil
	}
	for _, mr := range slices.Backward(p.recentMRs) {
		b := mr.memory()
		if b == nil || mr.file != o.file {
			continue
		}
		unclaimed := b.process != nil && mr.thread == o.thread
		switch {
		case r.Join == driver.None && mr.QueueOnly && b.Contains(r.Address),
			r.Join == driver.ByKey && !resized && uint64(mr.Key) == r.Key,
			r.Join == driver.ByKey && resized && unclaimed,
			r.Join == driver.ByLastMR && mr.QueueOnly && unclaimed && b.Bytes() >= r.Key:
			return b
		}
	}
	return nil
}

// hasNewMR reports whether the last registration is one that the object's thread has just made.
func (p *process) hasNewMR(o *object) bool {
	if len(p.recentMRs) == 0 {
		return false
	}
	mr := p.recentMRs[len(p.recentMRs)-1]
	return mr.memory() != nil && mr.memory().process != nil && mr.thread == o.thread && sameSite(mr.stack, o.stack)
}

// memory returns the buffer of an MR or a DEVX umem, or nil.
func (o *object) memory() *buffer {
	if len(o.rings) == 0 {
		return nil
	}
	return o.rings[0].buffer
}

// sameSite reports whether two stacks are of one call from the application.
func sameSite(a, b *trace.Stack) bool {
	return a.CallSite() != "" && b.CallSite() != "" && a.Frames[a.Site] == b.Frames[b.Site]
}

func (d *Decoder) onDestroy(record kernel.Record) {
	r := kernel.As[kernel.Destroy](record)
	var stack *trace.Stack
	if p := d.known(int(r.Head.Pid)); p != nil {
		stack = p.stackOf(record)
	}
	// The record of a driver's removal has no process, and comes before the pins are released.
	d.destroy(r.Uobject, d.header(&r.Head), stack, r.Head.Pid != 0 && !d.isMissing(kernel.GroupRDMAPins))
}

func (d *Decoder) destroy(uobject uint64, header trace.Header, stack *trace.Stack, unpinsSeen bool) {
	o := d.objects[uobject]
	if o == nil {
		return
	}
	if o.DEVX {
		o.process.devx.forget(o)
	}
	for _, r := range slices.Concat(o.rings, o.arrays) {
		d.endRing(r, header, stack)
	}
	d.letGo(o, uobject, header, unpinsSeen)
	o.rings, o.arrays = nil, nil
	delete(d.objects, uobject)
	delete(o.process.objects, uobject)
}
