package decode

import (
	"strings"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordDeviceFault, (*Decoder).onDeviceFault)
	register(kernel.RecordInvalidation, (*Decoder).onInvalidation)
}

// onDemandBuffers has the on-demand registrations of an address space, by their umem.
type onDemandBuffers struct {
	byUmem map[uint64]*buffer
	live   int // when the ended ones were last dropped
}

func (o *onDemandBuffers) add(umem uint64, b *buffer) {
	if b.backing != trace.BackingOnDemand {
		return
	}
	if o.byUmem == nil || len(o.byUmem) > 2*o.live {
		kept := map[uint64]*buffer{}
		for umem, b := range o.byUmem {
			if b.process != nil {
				kept[umem] = b
			}
		}
		o.byUmem, o.live = kept, len(kept)
	}
	o.byUmem[umem] = b
}

// idOf returns 0 for a umem that is not known.
func (o *onDemandBuffers) idOf(umem uint64) trace.BufferID {
	if b := o.byUmem[umem]; b != nil && b.process != nil {
		return b.id
	}
	return 0
}

// isPrefetchWork knows mlx5_ib_prefetch_mr_work and rxe_ib_prefetch_mr_work. A kernel that names only the
// queue has only mlx5, which serves faults on a queue of its own. Work that is not known counts as a fault.
func isPrefetchWork(work string) bool {
	return strings.Contains(work, "prefetch") || work == "events_unbound"
}

func (d *Decoder) onDeviceFault(record kernel.Record) {
	r := kernel.As[kernel.DeviceFault](record)
	// A worker may finish after the process has ended.
	if p := d.known(int(r.Head.Pid)); p != nil {
		d.emit(&trace.DeviceFault{
			Header: d.header(&r.Head), Range: span(r.Address, r.Bytes), ID: p.onDemand.idOf(r.Umem), Duration: time.Duration(r.Duration),
			Prefetch: r.InAdviseMr || isPrefetchWork(kernel.String(r.Work[:])), Errno: errnoOf(int64(r.Result)),
		})
	}
}

func (d *Decoder) onInvalidation(record kernel.Record) {
	r := kernel.As[kernel.Invalidation](record)
	p := d.known(int(r.Head.Pid))
	if p == nil {
		return
	}
	event := &trace.Invalidation{
		Header: d.header(&r.Head), Range: span(r.Start, r.End-r.Start), ID: p.onDemand.idOf(r.Umem), Stack: p.context(record).Stack,
	}
	switch {
	case r.By == kernel.InvalidatorTask:
		event.Cause, event.Task = trace.InvalidatedByTask, kernel.String(r.Comm[:])
	case r.By == kernel.InvalidatorFault:
		event.Cause = trace.InvalidatedByFault
	case r.Call == kernel.CallClone:
		event.Cause = trace.InvalidatedByFork
	case r.By == kernel.InvalidatorCall:
		event.Cause, event.Call = trace.InvalidatedByCall, callDecoders[r.Call].name
		if event.Call == trace.CallMadvise || event.Call == trace.CallProcessMadvise {
			event.Advice = trace.Advice(r.Advice)
		}
	}
	d.emit(event)
}
