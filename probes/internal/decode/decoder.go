// Package decode turns the kernel's records into events. The process may be
// long gone, so it works from what the records carry, and looks at a process
// itself only for what came before the trace.
package decode

import (
	"time"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// Decoder holds what is known of the traced processes. It is for one goroutine at a time.
type Decoder struct {
	// Problems says why some drivers have no table.
	Problems []driver.Problem
	// Blind, if not nil, says why RDMA objects are not seen as they come and go.
	Blind error

	kernel *kernel.Kernel
	emit   func(trace.Event)
	epoch  uint64 // the kernel's clock at time 0

	files     code.Files
	processes map[int]*process
	latest    *process
	fault     trace.Fault
	faults    uint64
	// Of the faults, those that went past the rate budget.
	stackless, tallied uint64

	lastBuffer trace.BufferID
	objects    map[uint64]*object // by the address of the uobject
	umems      map[uint64]*buffer // those that are known only by their pin
	devices    map[uint32]string  // by the number of the uverbs node
	described  map[string]bool    // the devices that have had their event
	unsurveyed []*buffer
	surveyed   []survey
	said       map[string]bool
}

// New returns a Decoder whose events count their time from now.
func New(k *kernel.Kernel, emit func(trace.Event)) *Decoder {
	return &Decoder{
		kernel: k, emit: emit, epoch: k.Now(),
		processes: map[int]*process{}, objects: map[uint64]*object{}, umems: map[uint64]*buffer{},
		devices: map[uint32]string{}, described: map[string]bool{}, said: map[string]bool{},
	}
}

// Decode emits the events of a record. It ignores those that ask for action, and tell of nothing.
func (d *Decoder) Decode(record kernel.Record) {
	switch record.Head().Type {
	case kernel.RecordFault:
		d.onFault(record)
	case kernel.RecordTally:
		tally := kernel.As[kernel.Tally](record)
		d.tally(d.process(&tally.Head), d.header(&tally.Head), tally.Faults)
	case kernel.RecordCall:
		d.onCall(record)
	case kernel.RecordVector:
		d.onVector(record)
	case kernel.RecordFile:
		d.onFile(kernel.As[kernel.File](record))
	case kernel.RecordAnnouncement:
		d.onAnnouncement(record)
	case kernel.RecordFork:
		d.onFork(record)
	case kernel.RecordExec:
		d.onExec(kernel.As[kernel.Exec](record))
	case kernel.RecordExit:
		d.onExit(kernel.As[kernel.Exit](record))
	case kernel.RecordSignal:
		d.onSignal(record)
	case kernel.RecordCommit:
		d.onCommit(record)
	case kernel.RecordProvider:
		d.onProvider(kernel.As[kernel.Provider](record))
	case kernel.RecordDestroy:
		d.onDestroy(record)
	case kernel.RecordPin:
		d.onPin(record)
	case kernel.RecordUnpin:
		d.onUnpin(kernel.As[kernel.End](record))
	default:
	}
}

// Faults counts the faults in the events so far.
func (d *Decoder) Faults() uint64 { return d.faults }

// Now returns the header of an event that concerns a process, or none, at this moment.
func (d *Decoder) Now(pid int) trace.Header {
	return trace.Header{Time: time.Duration(d.kernel.Now() - d.epoch), PID: pid}
}

func (d *Decoder) header(head *kernel.Head) trace.Header {
	return trace.Header{Time: max(time.Duration(head.Time-d.epoch), 0), PID: int(head.Pid), TID: int(head.Tid)}
}

// context unwinds a record's stack, if it has one.
func (p *process) context(record kernel.Record) code.Context {
	regs, stack := record.Stack()
	if regs == nil {
		return code.Context{}
	}
	return p.space.Unwind(image.Registers{IP: regs.Ip, SP: regs.Sp, FP: regs.Fp, LR: regs.Lr}, stack)
}

// Warn emits a warning, unless it has been given before.
func (d *Decoder) Warn(text string) { d.say(trace.Notice{Text: text, Warning: true}) }

// Incomplete emits a reason why faults or buffers may be missing, unless it has been given before.
func (d *Decoder) Incomplete(text string) { d.say(trace.Notice{Text: text, Incomplete: true}) }

func (d *Decoder) say(notice trace.Notice) {
	const mostRemembered = 1024
	if d.said[notice.Text] {
		return
	}
	if len(d.said) >= mostRemembered {
		clear(d.said)
	}
	d.said[notice.Text] = true
	notice.Header = d.Now(0)
	d.emit(&notice)
}
