package decode

import (
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() { register(kernel.RecordFlood, (*Decoder).onFlood) }

func (d *Decoder) onFlood(record kernel.Record) {
	r := kernel.As[kernel.Flood](record)
	p := d.known(int(r.Head.Pid))
	if p == nil {
		return
	}
	flood := &trace.Flood{Header: d.header(&r.Head), Length: time.Duration(r.Length), Faults: r.Faults, Duration: time.Duration(r.Duration)}
	if regs, _ := record.Stack(); regs != nil && !p.beforeExec {
		flood.Stack = p.context(record).Stack
		d.nameThread(p, flood.Header, regs.Comm)
	}
	d.emit(flood)
}
