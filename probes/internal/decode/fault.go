package decode

import (
	"fmt"
	"time"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordFault, (*Decoder).onFault)
	register(kernel.RecordTally, (*Decoder).onTally)
}

func (d *Decoder) onFault(record kernel.Record) {
	r := kernel.As[kernel.Fault](record)
	d.faults++
	d.fault = trace.Fault{Header: d.header(&r.Head), Address: r.Address}
	if r.Flags&kernel.FaultEnded != 0 {
		d.fault.Duration = time.Duration(r.Duration)
	}
	// A thread can fault while it exits, after its process has been seen to end.
	if p := d.known(int(r.Head.Pid)); p != nil {
		d.explain(p, record)
		if len(p.delays) > 0 || d.fault.Duration >= trace.LongDelay {
			d.fault.Delay = d.faultDelay(p, r)
		}
		if r.Flags&kernel.FaultInExec == 0 {
			d.fault.Control = d.fault.Control || p.devx.isSettingUp(r.Address)
			d.checkFault(p, r)
		}
		if (len(p.waits) > 0 || r.Flags&kernel.FaultTimed != 0) && d.joinWait(p, record) {
			return
		}
	}
	d.emit(&d.fault)
}

func (d *Decoder) explain(p *process, record kernel.Record) {
	r, fault := kernel.As[kernel.Fault](record), &d.fault
	if p.announced.inherited && r.Flags&kernel.FaultWanted != 0 && !mayBeInHole(r) {
		d.nameInherited(p, span(r.Address, 1), fault.Header)
	}
	mapping := p.space.At(r.Address).Value
	if r.Flags&kernel.FaultInExec != 0 || mapping == nil && p.beforeExec {
		fault.Mapping, mapping = "[exec]", nil
	} else if mapping != nil {
		fault.Mapping, fault.Code = mapping.Name, mapping.IsCode()
	}
	if r.Flags&(kernel.FaultWalked|kernel.FaultFailed) == kernel.FaultWalked && d.canWalkPages {
		fault.Cause = causeOf(r, mapping)
	}
	if regs, _ := record.Stack(); regs != nil {
		d.locate(p, fault, record)
	} else if r.Flags&(kernel.FaultWanted|kernel.FaultFailed) == kernel.FaultWanted {
		if p.usesRDMA {
			d.Incomplete("the ring had no room for some faults' stacks, so their verbs are unknown; raise --ring-size")
		} else {
			d.Warn("the ring had no room for the stacks of some faults on buffers; raise --ring-size")
		}
	} else if r.Flags&kernel.FaultFailed == 0 {
		d.stackless++
	}
}

// mayBeInHole reports whether a fault failed, as one does on memory that a fork kept from the process.
func mayBeInHole(r *kernel.Fault) bool {
	return r.Flags&kernel.FaultRefused != 0 || r.Flags&(kernel.FaultFailed|kernel.FaultTimed) == kernel.FaultFailed
}

// locate gives a fault the stack of a record, and what follows from it.
func (d *Decoder) locate(p *process, fault *trace.Fault, record kernel.Record) {
	regs, _ := record.Stack()
	// Until its exec is done, the command's registers are still the tracer's.
	if !p.beforeExec {
		context := p.context(record)
		if context.Stack == nil {
			d.Incomplete("the stacks of some faults were read too late, so their verbs are unknown")
		}
		fault.Stack, fault.Verb, fault.Control = context.Stack, context.Verb, context.Control
		if p.usesRDMA && fault.Verb == trace.VerbNone && p.copiesInline(context, regs.First) {
			fault.Verb = trace.VerbPostSend
		}
	}
	d.nameThread(p, fault.Header, regs.Comm)
}

// WarnAboutBudget says how many faults have had less than their full detail.
func (d *Decoder) WarnAboutBudget() {
	if d.talliedAdvice > 0 {
		d.Warn(fmt.Sprintf("madvise calls away from any buffer came faster than the rate budget: %d are in the totals, but have no range or call site", d.talliedAdvice))
	}
	const why = "faults outside any buffer or verb came faster than the rate budget"
	if d.tallied > 0 {
		d.Warn(fmt.Sprintf("%s: %d have no stack or cause, and %d more were only counted", why, d.stackless, d.tallied))
	} else if d.stackless > 0 {
		d.Warn(fmt.Sprintf("%s: %d have no stack or cause", why, d.stackless))
	}
}

// causeOf goes by the page-table entry before the fault and, for a page that
// was there, by whether the same frame is there afterwards.
func causeOf(r *kernel.Fault, mapping *code.Mapping) trace.Cause {
	before, after := kernel.Entry(r.Before), kernel.Entry(r.After)
	switch state := before.State(); {
	case state == kernel.PageAbsent && mapping != nil && mapping.Stored:
		return trace.CauseFile
	case state == kernel.PageAbsent && mapping != nil, state == kernel.PageZero:
		return trace.CauseFirstTouch
	case state == kernel.PageSwapped:
		return trace.CauseSwap
	case state == kernel.PageHinting && r.Flags&kernel.FaultEnded != 0: // a fault on PROT_NONE never ends
		return trace.CauseNUMA
	case state != kernel.PageReadOnly || after.State() != kernel.PageWritable:
		return trace.CauseUnknown
	case before.Frame() == after.Frame():
		return trace.CauseWriteProtect
	}
	return trace.CauseCopyOnWrite
}

// nameThread emits a thread's name when it is new or has changed.
func (d *Decoder) nameThread(p *process, header trace.Header, comm [16]byte) {
	const maxRemembered = 4096 // there is no record of a thread's end
	if name, ok := p.threads[header.TID]; ok && name == comm {
		return
	}
	if len(p.threads) >= maxRemembered {
		clear(p.threads)
	}
	p.threads[header.TID] = comm
	d.emit(&trace.Thread{Header: header, Comm: kernel.String(comm[:])})
}

func (d *Decoder) onTally(record kernel.Record) {
	r := kernel.As[kernel.Tally](record)
	// An exit has the whole of its process's tally.
	if p := d.known(int(r.Head.Pid)); p != nil {
		d.tally(p, d.header(&r.Head), r.Faults)
	}
}

// tally emits what is new in a process's running total.
func (d *Decoder) tally(p *process, header trace.Header, total uint64) {
	if total > p.tally {
		d.faults += total - p.tally
		d.tallied += total - p.tally
		d.emit(&trace.Tally{Header: header, Faults: total - p.tally})
		p.tally = total
	}
}
