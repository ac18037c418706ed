package decode

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"qtrace/internal/middleware"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordPin, (*Decoder).onPin)
	register(kernel.RecordUnpin, (*Decoder).onUnpin)
}

// pin is memory that was pinned for an object that is not yet committed.
type pin struct {
	trace.Range
	umem uint64
}

func (d *Decoder) onPin(record kernel.Record) {
	const maxPins = 16 // for one object
	r := kernel.As[kernel.Pin](record)
	p := d.process(&r.Head)
	event := &trace.Pin{
		Header: d.header(&r.Head), Range: span(r.Address, r.Bytes), Faults: r.Faults, Duration: time.Duration(r.Duration),
		Writable: trace.Access(r.Access).Writable(), Errno: errnoOf(r.Result), MemlockLimit: r.Limit, PinnedBytes: r.PinnedPages * kernel.PageSize,
		Stack: p.context(record).Stack, UserNamespace: trace.No,
	}
	if r.InUserNamespace {
		event.UserNamespace = trace.Yes
	}
	d.chargePin(p, uint64(r.Result), event)
	if c := p.call(event.TID); event.Errno == 0 && len(c.pins) < maxPins {
		c.pins = append(c.pins, pin{event.Range, uint64(r.Result)})
	}
	d.emit(event)
	if event.Errno == 0 {
		d.addPin(p, uint64(r.Result), event.Range, event.Time, r.FramesFollow)
	}
}

func (d *Decoder) onUnpin(record kernel.Record) {
	r := kernel.As[kernel.Unpin](record)
	p := d.known(int(r.Head.Pid))
	if d.unpin(p, r, d.header(&r.Head)); p != nil {
		d.removePin(p, r.Umem)
		if c := p.inProgress[int(r.Head.Tid)]; c != nil {
			c.pins = slices.DeleteFunc(c.pins, func(pin pin) bool { return pin.umem == r.Umem })
		}
	}
	d.release(d.umems[r.Umem], d.header(&r.Head), nil)
	delete(d.umems, r.Umem)
}

// claimPins names what an object pinned and no table accounts for. Such a
// buffer ends with its pin, for a page of doorbell records outlives its first user.
func (d *Decoder) claimPins(o *object, header trace.Header, pins []pin) {
	kind := trace.KindQueue
	if o.Object.Object == trace.ObjectMR {
		kind = trace.KindMR
	}
	for _, pin := range pins {
		isNamed := func(r *ring) bool { return r.buffer != nil && !r.buffer.Intersect(pin.Range).Empty() }
		if !pin.Empty() && !slices.ContainsFunc(o.rings, isNamed) {
			d.release(d.umems[pin.umem], header, nil)
			d.umems[pin.umem] = d.name(o.process, o.event(header, kind, pin.Range, trace.BackingPinned))
			d.servedBy(d.umems[pin.umem], pin.umem, false)
		}
	}
}

// pinWatch is for telling whether an object's pins could have been seen.
type pinWatch struct {
	// late says that the process ran before it was traced. Each thread's first object may then have been pinned before.
	late      bool
	committed map[int]bool // by thread
}

// checkPinsWereSeen reports an object whose driver pinned memory through a function that has no hook.
func (d *Decoder) checkPinsWereSeen(o *object, header trace.Header, pins []pin) {
	const maxThreads = 4096 // there is no record of a thread's end
	p := o.process
	if w := &p.pinWatch; w.late && !w.committed[header.TID] {
		if len(w.committed) == 0 || len(w.committed) >= maxThreads {
			w.committed = map[int]bool{}
		}
		w.committed[header.TID] = true
		return
	}
	unseen := func(r *ring) bool {
		// Doorbell pages are shared, and some drivers pin them by hand.
		if r.Backing != trace.BackingPinned || r.Join != driver.None || r.Kind == trace.KindDoorbell {
			return false
		}
		return len(pins) == 0 && p.pinned.byUmem[r.Umem] == nil
	}
	if slices.ContainsFunc(o.rings, unseen) && !d.isMissing(kernel.GroupRDMAPins) && !d.hasLostRecords() {
		d.Incomplete(fmt.Sprintf("the driver of %s pinned memory through a function that has no hook, so pins, their faults and their failures cannot be seen", o.device))
	}
}

// commands are parts of the names of libibverbs' functions, and the objects that they make or change.
var commands = []struct {
	name   string
	object trace.Object
}{
	{"_cq", trace.ObjectCQ}, {"_qp", trace.ObjectQP}, {"_srq", trace.ObjectSRQ}, {"_wq", trace.ObjectWQ},
	{"reg_", trace.ObjectMR}, {"devx_umem", trace.ObjectDEVX},
}

// objectCreatedIn tells the type of an object from the call that made it, for when the kernel's types are unknown.
func objectCreatedIn(stack *trace.Stack) trace.Object {
	if stack == nil {
		return trace.ObjectNone
	}
	for _, frame := range stack.Frames[:stack.Site] {
		if library := middleware.Of(frame.File, frame.Function); library != "" && library != middleware.RDMACM {
			break
		}
		for _, command := range commands {
			if strings.Contains(frame.Function, command.name) {
				return command.object
			}
		}
	}
	return trace.ObjectNone
}
