package decode

import (
	"cmp"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() { register(kernel.RecordAdviceTally, (*Decoder).onAdviceTally) }

// adviceTallies are the running totals of a process that have been emitted.
type adviceTallies struct{ dontNeed, free kernel.AdviceSum }

func (d *Decoder) onAdviceTally(record kernel.Record) {
	r := kernel.As[kernel.AdviceTally](record)
	// The record that comes just before an exit has all the calls.
	p := d.known(int(r.Head.Pid))
	if p == nil {
		return
	}
	since := min(cmp.Or(r.Since, r.Until), r.Until)
	emitNew := func(advice trace.Advice, total kernel.AdviceSum, last *kernel.AdviceSum) {
		total = kernel.AdviceSum{Calls: max(total.Calls, last.Calls), Bytes: max(total.Bytes, last.Bytes), Duration: max(total.Duration, last.Duration)}
		if total == *last {
			return
		}
		d.emit(&trace.AdviceTally{
			Header: d.header(&kernel.Head{Pid: r.Head.Pid, Tid: r.Head.Tid, Time: since}), Advice: advice, Calls: total.Calls - last.Calls, Bytes: total.Bytes - last.Bytes,
			Length: time.Duration(r.Until - since), Duration: time.Duration(total.Duration - last.Duration),
		})
		d.talliedAdvice += total.Calls - last.Calls
		*last = total
	}
	emitNew(trace.AdviceDontNeed, r.Dontneed, &p.advice.dontNeed)
	emitNew(trace.AdviceFree, r.Free, &p.advice.free)
}
