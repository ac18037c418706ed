package analysis

import (
	"math"
	"time"

	"qtrace/internal/spans"
	"qtrace/trace"
)

// maxThreadNames bounds the names of one process, since no event says that a thread has ended.
const maxThreadNames = 1 << 14

// process is the state of one traced process.
type process struct {
	*space // what its present program has mapped

	pid, parent  int
	comm, cgroup string
	serial       uint64
	shown        bool // the options keep it
	ended        bool
	endedEarly   bool // before the time that the options keep
	hadBuffers   bool
	threads      map[int]string

	faults uint64
	stall  time.Duration
	// These count the kernel's own faults, less those on its listed buffers that have ended.
	populateFaults, pinFaults uint64

	mapCount      int
	pinnedBytes   uint64
	memlockLimit  uint64
	dontForkBytes uint64 // at its end
	forkSafe      bool

	lastSignal *trace.Signal // one that it handled
	crashed    bool
	died       bool // of a crash that is listed

	foldedBuffers []*Buffer
	folded        uint64 // the number of processes that it sums up
	foldedAway    bool   // it is one of them
}

// space is an address space, which lasts from a fork or exec to the next exec or the exit.
type space struct {
	began     uint64 // the serial number of its first event
	buffers   index
	live      *buffer // the head of a list
	announced int     // of the live buffers
	released  []*buffer
	// lastRelease is the serial number of the event that last ended a buffer.
	lastRelease uint64

	mappings     spans.Map[mapping]
	populated    spans.Map[*prefault]
	pins         map[int]*spans.Map[*prefault] // by thread
	returnedPins spans.Map[*prefault]          // by a registration that rings replace
	advice       []pastAdvice
	origins      map[origin]*origin
	hits         hits // in verbs, on unnamed memory

	dontFork  spans.Map[*mark]
	moving    []spans.Span[*mark] // between the Unmap and the Move of one mremap
	orphans   spans.Map[*orphan]
	inherited []inheritance
	foundIn   *process // the parent, if the trace found both running
	forked    bool
	pressure  *pressure

	dropped index
	reused  spans.Map[*reuse]
}

// process returns the process that has this pid now. One that had no event of
// its own, which may have been lost, starts here.
func (a *Analyzer) process(pid int) *process {
	if a.latest == nil || a.latest.pid != pid {
		if a.latest = a.byPID[pid]; a.latest == nil {
			a.newProcess(pid)
		}
	}
	return a.latest
}

func (a *Analyzer) newProcess(pid int) *process {
	p := &process{space: &space{began: a.serial}, pid: pid, serial: a.serial, shown: a.scope.hasPID(pid), memlockLimit: trace.Unlimited}
	a.byPID[pid], a.latest = p, p
	return p
}

func (a *Analyzer) addProcess(e *trace.Process) {
	if old := a.byPID[e.PID]; old != nil {
		a.endProcess(old, e.Time)
	}
	p := a.newProcess(e.PID)
	p.parent, p.comm, p.cgroup = e.Parent, e.Comm, e.Cgroup
	parent := a.byPID[e.Parent]
	if parent == nil || parent == p || parent.ended {
		return
	}
	switch e.Origin {
	case trace.OriginFork:
		a.checkFork(parent, e)
		a.inherit(p, parent)
	case trace.OriginFound:
		p.foundIn = parent
	case trace.OriginCommand, trace.OriginVfork:
	}
}

func (a *Analyzer) exec(p *process, e *trace.Exec) {
	a.endSpace(p, e.Time)
	p.comm, p.threads, p.lastSignal = e.Comm, nil, nil
	p.mapCount, p.pinnedBytes = 0, 0
}

func (a *Analyzer) exit(p *process, e *trace.Exit) {
	a.checkDeath(p, e)
	a.endProcess(p, e.Time)
}

func (a *Analyzer) endSpace(p *process, t time.Duration) {
	a.checkState(&a.findings, p, t, true)
	a.settleReuses(func(r *reuse) bool { return r.process == p })
	for p.live != nil {
		a.endBuffer(p.live, t)
	}
	a.history.forget(p, trace.Range{End: math.MaxUint64})
	p.space = &space{began: a.serial}
}

// endProcess leaves p under its pid, because a thread may fault after the exit is reported.
func (a *Analyzer) endProcess(p *process, t time.Duration) {
	if p.ended {
		return
	}
	p.dontForkBytes = p.dontForkNow()
	a.endSpace(p, t)
	p.ended, p.threads, p.lastSignal = true, nil, nil
	if a.options.ForgetEnded {
		a.forgetFindings(p)
	}
	p.shown, p.endedEarly = p.shown && !a.options.ForgetEnded, !a.scope.hasTime(t)
	a.endedProcesses.push(p, p.shown && (p.hadBuffers || p.crashed))
	if old, ok := a.endedProcesses.excess(maxEndedProcesses); ok {
		a.foldProcess(old)
	}
}

func (a *Analyzer) addUsage(p *process, e *trace.Usage) {
	p.mapCount, p.pinnedBytes, p.memlockLimit, p.forkSafe = e.MapCount, e.PinnedBytes, e.MemlockLimit, e.ForkSafe
	a.protection.Requested = a.protection.Requested || e.ForkSafe && p.shown
	a.checkPressure(p, e.Header, nil)
}

func (p *process) listed() bool {
	return p.shown && (!p.endedEarly || p.faults+p.populateFaults+p.pinFaults > 0)
}

func (p *process) nameThread(tid int, comm string) {
	if p.threads == nil || len(p.threads) >= maxThreadNames {
		p.threads = map[int]string{}
	}
	p.threads[tid] = comm
}

func (p *process) threadName(tid int) string {
	if name, ok := p.threads[tid]; ok {
		return name
	}
	return p.comm
}

func (a *Analyzer) describeProcess(p *process) Process {
	described := Process{
		PID: p.pid, Comm: p.comm, Faults: p.faults, Parent: p.parent, Cgroup: p.cgroup,
		Host: a.session.start.Host.Name, Rank: a.session.start.Rank, Live: !p.ended,
		Stall: p.stall, OtherPopulate: p.populateFaults, OtherPin: p.pinFaults,
		MapCount: p.mapCount, PinnedBytes: p.pinnedBytes, MemlockLimit: -1, DontForkBytes: p.dontForkBytes,
		Folded: p.folded,
	}
	if p.memlockLimit < math.MaxInt64 {
		described.MemlockLimit = int64(p.memlockLimit)
	}
	for b := p.live; b != nil; b = b.next {
		if b.shown {
			described.OtherPopulate -= b.populate.faults
			described.OtherPin -= b.pin.faults
		}
	}
	if !p.ended {
		described.DontForkBytes = p.dontForkNow()
	}
	return described
}
