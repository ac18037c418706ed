package decode

import (
	"maps"
	"slices"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordWait, (*Decoder).onWait)
	register(kernel.RecordThreadEnd, (*Decoder).onThreadEnd)
}

// wait is a thread's fault that has not ended. A signal takes the thread out of it, and
// it faults again when the handler returns. Each such attempt is a Fault, as perf counts
// them, and the last one gets the time of them all.
type wait struct {
	fault   trace.Fault   // its Time is that of the first attempt, and its Duration that of all so far
	earlier time.Duration // of the attempts that are over
	began   uint64        // the kernel's clock at the start of the present attempt, or 0 between two
	seenAt  time.Duration
	longest time.Duration // of the attempts that have a reason; fault has that one's

	ip, sp    uint64
	completed uint64 // the thread's count of faults that have ended
	signal    uint32 // that last interrupted it

	held       bool // the Fault of the last attempt that is over has not been emitted
	unseen     bool // the present attempt was not seen to begin, so began is when it was first found
	uncounted  bool // no record will come for it
	isReported bool // it has had a Wait
}

func (w *wait) isAt(address uint64) bool {
	return w != nil && w.fault.Address/kernel.PageSize == address/kernel.PageSize
}

// joinWait makes d.fault part of its thread's wait. It reports whether the event is to be held back.
func (d *Decoder) joinWait(p *process, record kernel.Record) (held bool) {
	r, tid := kernel.As[kernel.Fault](record), d.fault.TID
	w, attempt := p.waits[tid], time.Duration(0)
	if r.Flags&kernel.FaultTimed != 0 {
		attempt = time.Duration(r.Duration)
	}
	if !w.isAt(r.Address) {
		// A fault that the kernel refuses at once is no wait, however often a handler has it tried again.
		if r.Flags&kernel.FaultTimed == 0 || r.Flags&kernel.FaultRefused != 0 && attempt < trace.LongWait {
			return false
		}
		w = d.startWait(p, d.fault)
	}
	if r.Flags&(kernel.FaultEnded|kernel.FaultFailed) == 0 {
		return false // without latency
	}
	d.startAttempt(w, r.Head.Time)
	d.emitHeld(w, 0)
	w.explain(d.fault.Delay, time.Duration(r.Duration))
	d.fault.Time, d.fault.Delay = w.fault.Time, w.fault.Delay
	if r.Flags&kernel.FaultEnded != 0 {
		d.fault.Duration += w.earlier
		d.fault.Delay = orUnknown(d.fault.Delay, d.fault.Duration)
		d.endWait(p, w, false)
		return false
	}
	w.earlier = max(w.earlier+attempt, w.fault.Duration)
	if regs, _ := record.Stack(); regs != nil {
		w.fault, w.ip, w.sp = d.fault, regs.Ip, regs.Sp
	}
	w.fault.Duration, w.began, w.signal, w.held = w.earlier, 0, r.Signal, true
	w.seenAt = max(w.seenAt, d.header(&r.Head).Time+attempt)
	return true
}

// explain keeps the reason of the longest attempt.
func (w *wait) explain(delay trace.Delay, attempt time.Duration) {
	if delay.Reason != trace.ReasonNone && attempt >= w.longest {
		w.fault.Delay, w.longest = delay, attempt
	}
}

func (d *Decoder) startWait(p *process, fault trace.Fault) *wait {
	if old := p.waits[fault.TID]; old != nil {
		d.endWait(p, old, false)
	}
	if p.waits == nil {
		p.waits = map[int]*wait{}
	}
	w := &wait{fault: fault}
	p.waits[fault.TID] = w
	return w
}

// startAttempt notes an attempt that was seen to begin, unless it is the present one.
func (d *Decoder) startAttempt(w *wait, began uint64) {
	if w.began != began {
		w.earlier, w.began, w.unseen, w.uncounted = w.fault.Duration, began, false, false
	}
}

func (d *Decoder) emitHeld(w *wait, duration time.Duration) {
	if w.held {
		fault := w.fault
		fault.Duration, fault.Unfinished, w.held = duration, duration > 0, false
		fault.Delay = orUnknown(fault.Delay, duration)
		d.emit(&fault)
	}
}

// onWait takes a look at a thread that is in a fault.
func (d *Decoder) onWait(record kernel.Record) {
	r := kernel.As[kernel.Wait](record)
	p, header := d.known(int(r.Head.Pid)), d.header(&r.Head)
	regs, _ := record.Stack()
	if p == nil || p.beforeExec {
		return
	}
	w := p.waits[header.TID]
	if !w.isAt(r.Address) || r.Began == 0 && (!w.unseen || w.completed != r.Completed) {
		fault := trace.Fault{Header: header, Address: r.Address}
		if r.Began != 0 {
			fault.Time = max(time.Duration(r.Began-d.epoch), 0)
		}
		d.nameInherited(p, span(r.Address, 1), header)
		w = d.startWait(p, fault)
		w.began, w.unseen, w.uncounted = r.Head.Time, true, r.Uncounted
	}
	if r.Began != 0 {
		d.startAttempt(w, r.Began)
	}
	if mapping := p.space.At(r.Address).Value; mapping != nil {
		w.fault.Mapping, w.fault.Code = mapping.Name, mapping.IsCode()
	}
	if w.fault.Stack == nil {
		d.locate(p, &w.fault, record)
	}
	w.ip, w.sp, w.completed = regs.Ip, regs.Sp, r.Completed
	w.extend(r.Head.Time, header.Time)
	w.explain(delayOf[kernel.Share(r.AwayFor)], time.Duration(r.Head.Time-w.began))
	if w.fault.Duration >= trace.LongWait {
		w.isReported = true
		d.emit(w.event())
	}
}

// extend notes that the present attempt still went on at a moment, by the kernel's clock and by the trace's.
func (w *wait) extend(clock uint64, t time.Duration) {
	w.fault.Duration, w.seenAt = w.earlier+time.Duration(clock-w.began), t
}

func (w *wait) event() *trace.Wait {
	f := &w.fault
	return &trace.Wait{
		Header:  trace.Header{Time: w.seenAt, PID: f.PID, TID: f.TID},
		Address: f.Address, Duration: f.Duration, Verb: f.Verb, Mapping: f.Mapping, Stack: f.Stack, Delay: orUnknown(f.Delay, f.Duration),
	}
}

func (d *Decoder) onThreadEnd(record kernel.Record) {
	r := kernel.As[kernel.ThreadEnd](record)
	p := d.known(int(r.Head.Pid))
	if p == nil || p.waits[int(r.Head.Tid)] == nil {
		return
	}
	w := p.waits[int(r.Head.Tid)]
	atFault := r.Ip == w.ip && r.Sp == w.sp
	if w.unseen {
		if atFault = atFault && r.Completed == w.completed; atFault {
			w.extend(r.Head.Time, d.header(&r.Head).Time)
		}
	}
	// A handler runs with its signal blocked, below the interrupted frame or on a stack of its own.
	inHandler := w.signal != 0 && r.Blocked>>(w.signal-1)&1 != 0 && (r.Sp < w.sp || r.OnSignalStack)
	d.endWait(p, w, atFault || inHandler)
}

// endWait emits what is still due. stuck says that the thread never got past the fault.
func (d *Decoder) endWait(p *process, w *wait, stuck bool) {
	delete(p.waits, w.fault.TID)
	long := w.fault.Duration >= trace.LongWait
	w.held = w.held || w.uncounted && long
	d.emitHeld(w, w.fault.Duration)
	if stuck = stuck && long; stuck || w.isReported {
		event := w.event()
		event.Final, event.Over = stuck, !stuck
		d.emit(event)
	}
}

// endWaits ends those of a process for which choose holds.
func (d *Decoder) endWaits(p *process, stuck bool, choose func(*wait) bool) {
	if len(p.waits) == 0 {
		return
	}
	for _, tid := range slices.Sorted(maps.Keys(p.waits)) {
		if w := p.waits[tid]; choose(w) {
			d.endWait(p, w, stuck)
		}
	}
}

func anyWait(*wait) bool { return true }

// MayWait reports whether a process has a buffer or a verb in which a thread could be stuck.
func (d *Decoder) MayWait(pid int) bool {
	p := d.processes[pid]
	return p != nil && (p.usesRDMA || p.announced.slots.Len() > 0 || len(p.waits) > 0)
}

// ExpireWaits ends the waits in which no thread has been seen since a time. It reports
// whether one remains that is of unknown age, and has not been watched for long enough to judge.
func (d *Decoder) ExpireWaits(since time.Duration) (undecided bool) {
	for _, pid := range d.Processes() {
		p := d.processes[pid]
		d.endWaits(p, false, func(w *wait) bool { return w.seenAt < since })
		for _, w := range p.waits {
			undecided = undecided || w.unseen && !w.isReported
		}
	}
	return undecided
}

// EndWaits is for the end of a trace, after a last look at the threads.
func (d *Decoder) EndWaits() {
	for _, pid := range d.Processes() {
		d.endWaits(d.processes[pid], true, anyWait)
	}
}
