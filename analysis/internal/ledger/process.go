package ledger

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/internal/spans"
	"qtrace/report"
	"qtrace/trace"
)

// maxThreadNames bounds the names of one process, since no event says that a thread has ended.
const maxThreadNames = 1 << 14

// Process is the state of one traced process.
type Process struct {
	*Space // what its present program has mapped

	PID, Parent  int
	Comm, Cgroup string
	Workload     trace.Workload
	serial       uint64
	Shown        bool // the scope keeps it
	ended        bool
	endedEarly   bool // before the time that the scope keeps
	HadBuffers   bool
	threads      map[int]string

	Faults uint64
	Stall  time.Duration
	// These count the kernel's own faults, less those on its listed buffers that have ended.
	populateFaults, pinFaults uint64

	MapCount      int
	PinnedBytes   uint64
	MemlockLimit  uint64
	dontForkBytes uint64 // at its end
	ForkSafe      bool

	lastSignal *trace.Signal // one that it handled
	crashed    bool
	died       bool // of a crash that is listed

	FoldedBuffers []report.Buffer // sums of the ended buffers that are no longer listed
	Folded        uint64          // the number of processes that it sums up
	isFolded      bool            // it is one of them
}

// Space is an address space, which lasts from a fork or exec to the next exec or the exit.
type Space struct {
	began     uint64     // the serial number of its first event
	users     []*Process // oldest first; nil unless it has had more than one
	Buffers   Index
	live      *Buffer // the head of a list
	announced int     // of the live buffers
	released  []*Buffer
	// lastRelease is the serial number of the event that last ended a buffer.
	lastRelease uint64

	Mappings     spans.Map[Mapping]
	populated    spans.Map[*prefault]
	pins         map[int]*spans.Map[*prefault] // by thread
	returnedPins spans.Map[*prefault]          // by a registration that rings replace
	advice       []pastAdvice
	faultSites   map[faultSite]*faultSite
	hits         hits // in verbs, on unnamed memory

	DontFork  spans.Map[*Mark]
	Orphans   spans.Map[*Orphan]
	inherited []inheritance
	foundIn   *Process // the parent, if the trace found both running
	Forked    bool
	forkAdvice
	objects

	State State
}

// Process returns the process that has this pid now, or nil.
func (l *Ledger) Process(pid int) *Process {
	if l.latest != nil && l.latest.PID == pid {
		return l.latest
	}
	return l.byPID[pid]
}

// processOf returns the process that has this pid now. One that had no event of
// its own, which may have been lost, starts here.
func (l *Ledger) processOf(pid int) *Process {
	if l.latest == nil || l.latest.PID != pid {
		if l.latest = l.byPID[pid]; l.latest == nil {
			l.newProcess(pid)
		}
	}
	return l.latest
}

func (l *Ledger) newProcess(pid int) *Process {
	p := &Process{Space: &Space{began: l.Serial}, PID: pid, serial: l.Serial, Shown: l.Scope.hasProcess(pid, trace.Workload{}), MemlockLimit: trace.Unlimited}
	l.byPID[pid], l.latest = p, p
	return p
}

func (l *Ledger) addProcess(e *trace.Process) {
	if old := l.byPID[e.PID]; old != nil {
		l.endProcess(old, e.Time)
	}
	p := l.newProcess(e.PID)
	p.Parent, p.Comm, p.Cgroup = e.Parent, e.Comm, e.Cgroup
	l.place(p, e.Workload)
	if other := l.byPID[e.Shares]; e.Shares != 0 && other != nil && other != p && !other.ended {
		p.share(other)
		return
	}
	parent := l.byPID[e.Parent]
	if parent == nil || parent == p || parent.ended {
		return
	}
	switch e.Origin {
	case trace.OriginFork:
		l.fork(p, parent, e)
	case trace.OriginFound:
		p.foundIn = parent
	case trace.OriginVfork:
		p.share(parent)
	case trace.OriginCommand:
	}
}

func (l *Ledger) exec(p *Process, e *trace.Exec) {
	l.leaveSpace(p, e.Time)
	p.Comm, p.threads, p.lastSignal = e.Comm, nil, nil
	l.place(p, e.Workload)
	p.MapCount, p.PinnedBytes = 0, 0
}

func (l *Ledger) exit(p *Process, e *trace.Exit) {
	l.addDeath(p, e)
	l.endProcess(p, e.Time)
}

func (l *Ledger) endSpace(p *Process, t time.Duration) {
	for _, hook := range l.hooks.spaceEnding {
		hook(p, t)
	}
	l.endObjects(p, t)
	for p.live != nil {
		l.endBuffer(p.live, t)
	}
}

// endProcess leaves p under its pid, because a thread may fault after the exit is reported.
func (l *Ledger) endProcess(p *Process, t time.Duration) {
	if p.ended {
		return
	}
	p.dontForkBytes = p.dontForkNow()
	l.leaveSpace(p, t)
	p.ended, p.threads, p.lastSignal = true, nil, nil
	if l.ForgetEnded {
		l.forgetGroups(p)
	}
	for _, hook := range l.hooks.processEnded {
		hook(p)
	}
	p.Shown, p.endedEarly = p.Shown && !l.ForgetEnded, !l.Scope.HasTime(t)
	l.endedProcesses.push(p, p.Shown && (p.HadBuffers || p.crashed))
	if old, ok := l.endedProcesses.excess(limits.EndedProcesses); ok {
		l.foldProcess(old)
	}
}

func (l *Ledger) addUsage(p *Process, e *trace.Usage) {
	l.setPinned(p, e.PinnedBytes, e.Time)
	p.MapCount, p.PinnedBytes, p.MemlockLimit, p.ForkSafe = e.MapCount, e.PinnedBytes, e.MemlockLimit, e.ForkSafe
}

func (p *Process) listed() bool {
	return p.Shown && (!p.endedEarly || p.Faults+p.populateFaults+p.pinFaults > 0)
}

func (p *Process) nameThread(tid int, comm string) {
	if p.threads == nil || len(p.threads) >= maxThreadNames {
		p.threads = map[int]string{}
	}
	p.threads[tid] = comm
}

// ThreadName is the name of the process for a thread that gave none.
func (p *Process) ThreadName(tid int) string {
	if name, ok := p.threads[tid]; ok {
		return name
	}
	return p.Comm
}

// Live reports whether p has not ended.
func (p *Process) Live() bool { return !p.ended }

// LiveBuffers yields the buffers of p that have not ended, newest first. Those
// of a shared address space all belong to the oldest process in it.
func (p *Process) LiveBuffers(yield func(*Buffer) bool) {
	if p.keeper() != p {
		return
	}
	for b := p.live; b != nil; b = b.next {
		if !yield(b) {
			return
		}
	}
}

// OtherKernelFaults returns the kernel's own faults in p that no listed buffer took.
func (p *Process) OtherKernelFaults() (populate, pin uint64) {
	populate, pin = p.populateFaults, p.pinFaults
	for b := range p.LiveBuffers {
		if b.shown {
			populate -= b.populate.faults
			pin -= b.pin.faults
		}
	}
	return populate, pin
}

// DontForkBytes returns how much of p is DONTFORK now, or was when it ended.
func (p *Process) DontForkBytes() uint64 {
	if p.ended {
		return p.dontForkBytes
	}
	return p.dontForkNow()
}

// Processes returns the processes of the report, in order of appearance.
func (l *Ledger) Processes() []*Process {
	processes := slices.Collect(l.endedProcesses.all)
	for _, p := range l.byPID {
		if !p.ended {
			processes = append(processes, p)
		}
	}
	if l.foldedProcess != nil {
		processes = append(processes, l.foldedProcess)
	}
	processes = slices.DeleteFunc(processes, func(p *Process) bool { return !p.listed() })
	slices.SortFunc(processes, func(x, y *Process) int { return cmp.Compare(x.serial, y.serial) })
	return processes
}
