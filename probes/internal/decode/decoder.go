// Package decode turns the kernel's records into events. The process may be
// long gone, so it works from what the records carry, and asks a [Machine]
// mostly for what came before the trace.
package decode

import (
	"math"
	"time"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// Decoder holds what is known of the traced processes. It is for one goroutine at a time.
type Decoder struct {
	// Problems says why some drivers have no table.
	Problems []driver.Problem
	// LostRecords reports whether any record but a fault has been lost so far. It may be nil.
	LostRecords func() bool

	machine      Machine
	canWalkPages bool
	missing      []kernel.GroupState
	emit         func(trace.Event)
	epoch        uint64 // the kernel's clock at time 0

	files     *code.Files
	processes map[int]*process
	latest    *process
	fault     trace.Fault
	faults    uint64
	// Of the faults, those that went past the rate budget.
	stackless, tallied uint64
	talliedAdvice      uint64     // madvise calls that did
	memoryCall         memoryCall // the one that is being decoded

	lastBuffer  trace.BufferID
	objects     map[uint64]*object // by the address of the uobject
	umems       map[uint64]*buffer // those that are known only by their pin
	lastObject  trace.ObjectID
	handles     map[handleKey]*holding
	charges     map[uint64]*charge // by the address of the umem
	devices     map[uint32]string  // by the number of the uverbs node
	described   map[string]bool    // the devices that have had their event
	unsurveyed  []*buffer
	uncompared  []*heldPin // whose scatter lists are to be read
	frameBlocks int        // of all processes
	lastMemory  uint64
	notices     map[noticeKey]bool
	subject     int // the process that notices are about, or 0
}

// New returns a Decoder whose events count their time from now.
func New(machine Machine, emit func(trace.Event)) *Decoder {
	files := code.NewFiles(machine.Unwind)
	machine.ShareStacks(files)
	return &Decoder{
		machine: machine, canWalkPages: machine.Abilities().PageTables, emit: emit, epoch: machine.Now(), files: files,
		processes: map[int]*process{}, objects: map[uint64]*object{}, umems: map[uint64]*buffer{},
		handles: map[handleKey]*holding{}, charges: map[uint64]*charge{},
		devices: map[uint32]string{}, described: map[string]bool{}, notices: map[noticeKey]bool{},
	}
}

// decoders has the function for each type of record. Each is registered in the file that defines it.
var decoders [math.MaxUint8 + 1]func(*Decoder, kernel.Record)

func register(kind kernel.RecordType, decode func(*Decoder, kernel.Record)) { decoders[kind] = decode }

// Decode emits the events of a record. It ignores those that only ask the session for action.
func (d *Decoder) Decode(record kernel.Record) {
	if record.StackWasShed() {
		d.Warn("the ring had no room for the stacks of some calls, so a finding or a buffer may lack its call site; raise --ring-size")
	}
	if decode := decoders[record.Head().Type]; decode != nil {
		decode(d, record)
	}
}

// Faults counts the faults in the events so far.
func (d *Decoder) Faults() uint64 { return d.faults }

// Now returns the header of an event that concerns a process, or none, at this moment.
func (d *Decoder) Now(pid int) trace.Header {
	return trace.Header{Time: time.Duration(d.machine.Now() - d.epoch), PID: pid}
}

func (d *Decoder) header(head *kernel.Head) trace.Header {
	return trace.Header{Time: max(time.Duration(head.Time-d.epoch), 0), PID: int(head.Pid), TID: int(head.Tid)}
}

// context unwinds a record's stack, if it has one.
func (p *process) context(record kernel.Record) code.Context { return p.space.ContextOf(record) }

// Warn emits a warning, unless it has been given before.
func (d *Decoder) Warn(text string) { d.notice(trace.Notice{Text: text, Warning: true}) }

// Incomplete emits a reason why faults or buffers may be missing, unless it has been given before.
func (d *Decoder) Incomplete(text string) { d.notice(trace.Notice{Text: text, Incomplete: true}) }

// noticesAbout makes each reason for an incomplete trace name a process, until end is
// called. It is then given even if it has been for another, since rules doubt only that process.
func (d *Decoder) noticesAbout(pid int) (end func()) {
	d.subject = pid
	return func() { d.subject = 0 }
}

type noticeKey struct {
	text string
	pid  int
}

func (d *Decoder) notice(notice trace.Notice) {
	const maxRemembered = 1024
	key := noticeKey{text: notice.Text}
	if notice.Incomplete {
		key.pid = d.subject
	}
	if d.notices[key] {
		return
	}
	if len(d.notices) >= maxRemembered {
		clear(d.notices)
	}
	d.notices[key] = true
	notice.Header = d.Now(key.pid)
	d.emit(&notice)
}
