package decode

import (
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/google/btree"

	"qtrace/probes/internal/cluster"
	"qtrace/probes/internal/code"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordFork, (*Decoder).onFork)
	register(kernel.RecordExec, (*Decoder).onExec)
	register(kernel.RecordExit, (*Decoder).onExit)
	register(kernel.RecordSignal, (*Decoder).onSignal)
}

type process struct {
	pid, parent int
	cgroup      string
	place       cluster.Place
	tally       uint64
	advice      adviceTallies
	threads     map[int][16]byte  // the names that they last had
	waits       map[int]*wait     // by thread
	controls    map[int]*control  // by thread
	delays      map[int]delay     // by thread, until the record that each explains
	view        kernel.FilterView // at its fork, or as it was last read
	mayOwn      bool              // some of the buffers, objects and pins of its program may be its own
	*program
}

// program is the part of a process that an exec replaces.
type program struct {
	users      []*process // oldest first
	mm         uint64     // the address of its struct mm_struct, if it was found running
	space      *code.Space
	buffers    *btree.BTreeG[*buffer] // the live ones, by address
	announced  *registry
	objects    map[uint64]*object
	libraries  []*code.File // that have had their event
	providers  []uint64     // the addresses of their post_send
	usesRDMA   bool
	beforeExec bool // it is the command, before its exec
	// inProgress is what earlier records notices of the call that a thread is in.
	inProgress map[int]*call

	unmapping []*memoryCall // munmap calls that have not returned
	pinned    pinnedMemory
	pinWatch  pinWatch
	holdings  holdings
	devx      devxQueues
	onDemand  onDemandBuffers

	recentMRs        []*object
	unmappedRings    map[mappingKey]*ring // rings that the provider has yet to map
	lastWithoutTable *object              // the latest object of a driver with no table
}

// call is the parts of a system call that come as records of their own.
type call struct {
	file   *mappedFile
	vector []trace.Range
	pins   []pin
}

func newProgram(space *code.Space) *program {
	return &program{
		space: space, announced: newRegistry(), objects: map[uint64]*object{},
		inProgress: map[int]*call{}, unmappedRings: map[mappingKey]*ring{},
		buffers: btree.NewG(16, (*buffer).before),
	}
}

func (p *process) call(tid int) *call {
	if p.inProgress[tid] == nil {
		p.inProgress[tid] = &call{}
	}
	return p.inProgress[tid]
}

// finishCall returns what was gathered of a thread's call, and forgets it.
func (p *process) finishCall(tid int) call {
	c := p.inProgress[tid]
	if c == nil {
		return call{}
	}
	delete(p.inProgress, tid)
	return *c
}

// Processes returns the ids of the live processes, in order.
func (d *Decoder) Processes() []int { return slices.Sorted(maps.Keys(d.processes)) }

// Traces reports whether a process is live and traced.
func (d *Decoder) Traces(pid int) bool { return d.processes[pid] != nil }

func (d *Decoder) known(pid int) *process {
	if d.latest == nil || d.latest.pid != pid {
		d.latest = d.processes[pid]
	}
	return d.latest
}

// process returns the process of a record, even if the record of its fork was lost.
func (d *Decoder) process(head *kernel.Head) *process {
	if p := d.known(int(head.Pid)); p != nil {
		return p
	}
	return d.add(&trace.Process{Header: d.header(head), Origin: trace.OriginFork}, d.emptyProgram())
}

func (d *Decoder) emptyProgram() *program { return newProgram(d.files.NewSpace()) }

func (d *Decoder) add(event *trace.Process, program *program) *process {
	d.EndLost(event.PID)
	p := &process{pid: event.PID, parent: event.Parent, cgroup: event.Cgroup, threads: map[int][16]byte{}}
	p.use(program)
	p.place = d.placeOf(event)
	event.Workload = p.place.Workload
	p.pinWatch.late = p.pinWatch.late || event.Origin == trace.OriginFound
	d.processes[p.pid], d.latest = p, p
	d.emit(event)
	return p
}

// placeOf looks up only a process that does not begin where a traced parent is.
func (d *Decoder) placeOf(event *trace.Process) cluster.Place {
	switch parent := d.processes[event.Parent]; {
	case event.Origin == trace.OriginCommand:
		return d.machine.Place(0, cluster.Place{})
	case event.Origin != trace.OriginFound && parent != nil:
		return parent.place
	}
	return d.machine.Place(event.PID, cluster.Place{})
}

func (d *Decoder) onFork(record kernel.Record) {
	r := kernel.As[kernel.Fork](record)
	event := &trace.Process{
		Header: d.header(&r.Head), Parent: int(r.Head.Pid), Comm: kernel.String(r.Comm[:]), Duration: time.Duration(r.Duration),
	}
	event.PID = int(r.Child)
	if r.IsCommand {
		event.Origin, event.TID, event.Cgroup = trace.OriginCommand, 0, d.machine.OwnCgroup()
		d.add(event, d.emptyProgram()).beforeExec = true
		return
	}
	parent := d.process(&r.Head)
	event.Origin, event.Cgroup, event.Stack = trace.OriginFork, parent.cgroup, parent.context(record).Stack
	d.nameCaller(parent, record)
	defer d.operation(parent, &r.Head, r.Began, trace.Operation{Activity: trace.ActivityFork, Duration: event.Duration, Stack: event.Stack})
	if r.SharesMemory {
		event.Origin = trace.OriginVfork
		d.add(event, parent.program).view = r.View
		return
	}
	copied := newProgram(parent.space.Fork())
	copied.usesRDMA, copied.announced = parent.usesRDMA, parent.announced.fork()
	copied.providers = slices.Clip(parent.providers)
	d.add(event, copied).view = r.View
}

func (d *Decoder) onExec(record kernel.Record) {
	r := kernel.As[kernel.Exec](record)
	p := d.process(&r.Head)
	executable := p.finishCall(p.pid).file
	d.leaveProgram(p)
	p.use(d.emptyProgram())
	p.place = d.machine.Place(p.pid, p.place)
	d.emit(&trace.Exec{Header: d.header(&r.Head), Comm: kernel.String(r.Comm[:]), Workload: p.place.Workload})
	if r.Is32Bit {
		d.report32Bit(p)
	}
	d.mapProgram(p, r, executable)
}

func (d *Decoder) report32Bit(p *process) {
	d.Incomplete(fmt.Sprintf("process %d is a 32-bit program, of which only the faults are counted", p.pid))
}

func (d *Decoder) onExit(record kernel.Record) {
	r := kernel.As[kernel.Exit](record)
	p, header := d.process(&r.Head), d.header(&r.Head)
	d.tally(p, header, r.Tally)
	event := &trace.Exit{Header: header, PeakBytes: r.PeakBytes}
	if status := syscall.WaitStatus(r.Status); status.Signaled() {
		event.Signal = status.Signal()
	} else {
		event.Status = status.ExitStatus()
	}
	d.end(p, event)
}

// EndLost ends a process, if it is live, whose exit record was lost.
func (d *Decoder) EndLost(pid int) {
	if p := d.processes[pid]; p != nil {
		d.end(p, &trace.Exit{Header: d.Now(pid)})
	}
}

func (d *Decoder) end(p *process, event *trace.Exit) {
	d.leaveProgram(p)
	delete(d.processes, p.pid)
	d.latest = nil
	d.emit(event)
}

// endProgram forgets the objects and buffers that an exec or an exit ends without an event.
func (d *Decoder) endProgram(p *process) {
	d.finishUnmaps(p, everything)
	d.forgetPins(p)
	d.forgetHoldings(p)
	for uobject := range p.objects {
		delete(d.objects, uobject)
	}
	p.buffers.Ascend(func(b *buffer) bool {
		b.process = nil
		return true
	})
	if p.usesRDMA {
		maps.DeleteFunc(d.umems, func(_ uint64, b *buffer) bool { return b.process == nil })
	}
}

func (d *Decoder) onSignal(record kernel.Record) {
	r := kernel.As[kernel.Signal](record)
	stack := d.process(&r.Head).context(record).Stack
	d.emit(&trace.Signal{Header: d.header(&r.Head), Signal: syscall.Signal(r.Signal), Address: r.Address, Handled: r.Handled, Stack: stack})
}
