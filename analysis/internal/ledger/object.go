package ledger

import (
	"time"

	"qtrace/trace"
)

// Object is a registration, a queue or a DEVX object that a process holds. The
// ledger forgets it when it ends, so the kernel's own limits bound their number.
type Object struct {
	// Process is the one that holds it. That changes only if one of several in an address space ends.
	Process     *Process
	trace.Range // the memory of a registration or a DEVX umem
	Type        trace.Object
	Number      uint32
	Device      string
	Buffer      *Buffer // the memory of a registration; may be nil
	Bytes       uint64  // that it keeps pinned, as VmPin counts them
	Found       bool    // it was there before the trace, and has no stack
	Created     time.Duration
	Stack       *trace.Stack // of its creation
	Site        string       // the call site in Stack

	State State

	id           trace.ObjectID
	older, newer *Object
}

// End is the way in which an object ended.
type End uint8

// The ends of an object.
const (
	EndedByCall  End = iota // one that names the object
	EndedByClose            // of its device file, or its driver went
	EndedByExit             // or exec: it was held to the last
)

// Call is a control call, with what the ledger knows of it. A listener may keep the event, but not the Call.
type Call struct {
	*trace.Control
	Process *Process
	Site    string // the call site in Stack
	// Held is the object that the call created, changed or destroyed, or failed to change or destroy. It may be nil.
	Held *Object
	// FailedPin is the pin that made the call fail, or nil.
	FailedPin *trace.Pin
}

// objects is what an address space holds.
type objects struct {
	newestObject *Object
	heldBytes    uint64
	failedPins   map[int]*trace.Pin // by thread, until its call returns
}

// Objects yields what p holds, newest first. Those of a shared address space all belong to the oldest process in it.
func (p *Process) Objects(yield func(*Object) bool) {
	if p.keeper() != p {
		return
	}
	for o := p.newestObject; o != nil && yield(o); {
		o = o.older
	}
}

// SharedObjects yields all that p's address space holds, whichever of its processes p is.
func (p *Process) SharedObjects(yield func(*Object) bool) { p.keeper().Objects(yield) }

// HeldBytes is the sum of the Bytes of the objects in p's address space.
func (p *Process) HeldBytes() uint64 { return p.heldBytes }

func (l *Ledger) addControl(p *Process, e *trace.Control) *Buffer {
	call := Call{Control: e, Process: p, Site: l.sites.of(e.Stack), Held: l.objects[e.ID]}
	if pin := p.failedPins[e.TID]; pin != nil {
		delete(p.failedPins, e.TID)
		if !e.Succeeded() && pin.Time >= e.Time-e.Duration {
			call.FailedPin = pin
		}
	}
	// A call that changes an object may fail and yet have changed what it pins.
	if e.Succeeded() && e.Action.Creates() && e.ID != 0 || call.Held != nil && (e.Killed || !e.Unfinished) {
		call.Held = l.hold(p, &trace.Holding{
			Header: e.Header, Range: e.Range, Object: e.Object, ID: e.ID, Number: e.Number, Device: e.Device,
			Buffer: e.Buffer, HeldBytes: e.HeldBytes, Gone: e.Action.Destroys() && e.Succeeded(), Stack: e.Stack,
		}, EndedByCall, e.Succeeded())
	}
	if e.Killed || !e.Unfinished {
		l.setPinned(p, e.PinnedBytes, e.Time)
	}
	for _, hook := range l.hooks.called {
		hook(&call)
	}
	if call.Held == nil {
		return nil
	}
	return call.Held.Buffer
}

func (l *Ledger) addHolding(p *Process, e *trace.Holding) *Buffer {
	if o := l.hold(p, e, EndedByClose, true); o != nil {
		return o.Buffer
	}
	return nil
}

// hold brings an object to the state e. Unless moved is set, its range stays.
func (l *Ledger) hold(p *Process, e *trace.Holding, how End, moved bool) *Object {
	o := l.objects[e.ID]
	switch {
	case e.Gone && o != nil:
		l.endObject(o, how, e.Time)
	case e.Gone || o == nil && p.ended:
	case o == nil:
		o = l.beginObject(p.keeper(), e)
	default:
		if moved {
			o.Range, o.Buffer = e.Range, l.byID[e.Buffer]
		}
		if before := o.Bytes; before != e.HeldBytes {
			o.Bytes = e.HeldBytes
			o.Process.heldBytes += o.Bytes - before
			for _, hook := range l.hooks.objectResized {
				hook(o, before, e.Time)
			}
		}
	}
	return o
}

func (l *Ledger) beginObject(p *Process, e *trace.Holding) *Object {
	o := &Object{
		Process: p, Range: e.Range, Type: e.Object, Number: e.Number, Device: e.Device, Buffer: l.byID[e.Buffer], Bytes: e.HeldBytes,
		Found: e.Found, Created: e.Time, Stack: e.Stack, Site: l.sites.of(e.Stack), id: e.ID, older: p.newestObject,
	}
	if o.older != nil {
		o.older.newer = o
	}
	p.newestObject, l.objects[e.ID] = o, o
	p.heldBytes += o.Bytes
	for _, hook := range l.hooks.objectBegan {
		hook(o)
	}
	return o
}

func (l *Ledger) endObject(o *Object, how End, t time.Duration) {
	if o.older != nil {
		o.older.newer = o.newer
	}
	if o.newer != nil {
		o.newer.older = o.older
	} else {
		o.Process.newestObject = o.older
	}
	o.older, o.newer = nil, nil
	o.Process.heldBytes -= o.Bytes
	delete(l.objects, o.id)
	for _, hook := range l.hooks.objectEnded {
		hook(o, how, t)
	}
}

// endObjects ends all that an address space holds.
func (l *Ledger) endObjects(p *Process, t time.Duration) {
	for p.newestObject != nil {
		l.endObject(p.newestObject, EndedByExit, t)
	}
}

// passObjects gives heir the objects of p, which is leaving their address space.
func (p *Process) passObjects(heir *Process) {
	for o := range p.Objects {
		o.Process = heir
	}
}
