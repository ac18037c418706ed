package decode

import (
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() { register(kernel.RecordScan, (*Decoder).onScan) }

// operation emits the time of what a record's thread began at a moment of the kernel's clock, unless that was not timed.
func (d *Decoder) operation(p *process, head *kernel.Head, began uint64, event trace.Operation) {
	if began == 0 || event.Duration == 0 {
		return
	}
	event.Header = d.header(&kernel.Head{Pid: head.Pid, Tid: head.Tid, Time: began})
	event.Delay = p.takeDelay(event.TID, event.Duration)
	d.emit(&event)
}

func (d *Decoder) onScan(record kernel.Record) {
	r := kernel.As[kernel.Scan](record)
	if p := d.known(int(r.Head.Pid)); p != nil && !p.beforeExec {
		d.nameCaller(p, record)
		d.operation(p, &r.Head, r.Began, trace.Operation{
			Activity: trace.ActivityNUMAScan, Duration: time.Duration(r.Duration), Stack: p.context(record).Stack,
		})
	}
}
