package analysis

import (
	"fmt"
	"slices"
	"syscall"

	"qtrace/internal/spans"
	"qtrace/trace"
)

const (
	notRDMA = "not an RDMA range"

	fixChildTouch = "keep the child away from its parent's RDMA memory: exec at once (posix_spawn), " +
		"copy what it needs before the fork, or let it open the device and create its own objects"

	// maxInheritances is how many generations of forks without an exec are remembered.
	maxInheritances = 8
)

// The numbers are Linux's, so that a recording reads the same anywhere.
const (
	sigBus  = syscall.Signal(7)
	sigSegv = syscall.Signal(11)
)

var crashSignals = map[syscall.Signal]string{4: "SIGILL", 6: "SIGABRT", sigBus: "SIGBUS", 8: "SIGFPE", sigSegv: "SIGSEGV", 31: "SIGSYS"}

// An inheritance is what one fork kept from a process or its forebear.
type inheritance struct {
	kept   spans.Map[*mark]
	parent *space
	serial uint64 // of the fork
}

type crash struct {
	Crash
	process *process
}

func (a *Analyzer) inherit(child, parent *process) {
	child.mappings, child.mapCount, child.forkSafe = parent.mappings.Clone(), parent.mapCount, parent.forkSafe
	child.forked = true
	for i := range parent.inherited {
		older := &parent.inherited[i]
		child.inherited = append(child.inherited, inheritance{older.kept.Clone(), older.parent, older.serial})
	}
	if parent.dontFork.Len() > 0 {
		child.inherited = pushRecent(child.inherited, inheritance{parent.dontFork.Clone(), parent.space, a.serial}, maxInheritances)
	}
}

// withheld returns the mark that kept address from p, if one did.
func (a *Analyzer) withheld(p *process, address uint64) (*mark, inheritance) {
	for _, from := range slices.Backward(p.inherited) {
		if span, ok := from.kept.At(address); ok {
			return span.Value, from
		}
	}
	// Of a fork before the trace all that shows is a hole where a process of the same name has a mark.
	if parent := p.foundIn; parent != nil && parent.comm == p.comm && !p.mappings.Overlaps(byteAt(address)) {
		if span, ok := parent.dontFork.At(address); ok {
			return span.Value, inheritance{parent: parent.space, serial: a.serial}
		}
	}
	return nil, inheritance{}
}

func (a *Analyzer) addSignal(p *process, e *trace.Signal) {
	if e.Signal == sigSegv && e.Address != 0 {
		if m, from := a.withheld(p, e.Address); m != nil {
			a.checkWithheld(p, e, m, from)
			return
		}
	}
	// A handler that gives up raises the signal again, and only the first has the address.
	if first := p.lastSignal; first != nil && first.TID == e.TID && first.Signal == e.Signal && e.Address == 0 {
		repeated := *first
		repeated.Handled = e.Handled
		e = &repeated
	}
	if e.Handled {
		p.lastSignal = e
	} else {
		a.addCrash(p, e, false, notRDMA)
	}
}

// checkDeath lists a crash whose fatal signal was not seen.
func (a *Analyzer) checkDeath(p *process, e *trace.Exit) {
	if _, crashed := crashSignals[e.Signal]; !crashed {
		return
	}
	signal := trace.Signal{Header: e.Header, Signal: e.Signal}
	if last := p.lastSignal; last != nil && last.Signal == e.Signal {
		signal.Address, signal.Stack = last.Address, last.Stack
	}
	a.addCrash(p, &signal, false, notRDMA)
}

// addCrash lists a process once, but for one that survives a crash and then dies elsewhere.
func (a *Analyzer) addCrash(p *process, e *trace.Signal, rdma bool, what string) {
	if p.crashed && (p.died || rdma || e.Address == 0) {
		return
	}
	p.crashed, p.died = true, !e.Handled
	if !a.counts(p, e.Time) {
		return
	}
	if len(a.crashes) >= maxCrashes {
		a.session.warnings.add(crashLimit)
		return
	}
	a.crashes = append(a.crashes, crash{process: p, Crash: Crash{
		Time: a.session.start.Wall.Add(e.Time), Host: a.session.start.Host.Name, PID: p.pid, Comm: p.comm, Parent: p.parent,
		Signal: signalName(e.Signal), Address: Address(e.Address), Handled: e.Handled, CallSite: e.Stack.CallSite(),
		RDMA: rdma, Range: what,
	}})
}

func signalName(signal syscall.Signal) string {
	if name, ok := crashSignals[signal]; ok {
		return name
	}
	return fmt.Sprintf("signal %d", int(signal))
}

func (a *Analyzer) checkWithheld(p *process, e *trace.Signal, m *mark, from inheritance) {
	b := a.culprit(e.Address, m, from)
	var what, fix string
	switch {
	case b == nil && m.origin == markDriver:
		what, fix = "in a mapping that the driver keeps from children", fixChildTouch
	case b == nil:
		what, fix = "in "+extent(m.call)+", which holds no buffer and was made DONTFORK"+within(m.stack), fixLeak
	case b.ended != 0 && b.ended < from.serial:
		what, fix = "in memory that stayed DONTFORK after "+b.introduce()+" was released", fixLeak
	case m.origin == markDriver:
		what, fix = "in "+b.introduce()+", which the driver keeps from children", fixChildTouch
	case b.Contains(e.Address):
		what, fix = "in "+b.introduce()+", which is DONTFORK", fixChildTouch
	case b.spilled:
		what, fix = "beside "+b.introduce()+", whose DONTFORK took the whole page", fixSpill
	default:
		what, fix = "in DONTFORK memory around "+b.introduce(), fixChildTouch
	}
	// A handler that returns meets the same fault again.
	if !p.crashed {
		a.fire(&a.findings, firing{
			rule: RuleChildCrash, process: p, head: e.Header, buffer: b, stack: e.Stack, fix: fix,
			message: func() string {
				fate := "died of"
				if e.Handled {
					fate = "caught"
				}
				return fmt.Sprintf("child %d of %d %s %s%s: %v is %s", p.pid, p.parent, fate, signalName(e.Signal),
					p.where(e.Stack, e.TID), Address(e.Address), what)
			},
		})
	}
	a.addCrash(p, e, true, what)
}

// culprit returns the buffer for whose sake address was kept from a child.
func (a *Analyzer) culprit(address uint64, m *mark, from inheritance) *buffer {
	if b := from.parent.buffers.bufferAt(address); b != nil && b.serial < from.serial {
		return b
	}
	var nearest *buffer
	distance := func(b *buffer) uint64 { return max(b.Start, address) - min(b.End, address) }
	for n := range from.parent.buffers.within(a.pages(byteAt(address))) {
		if b := n.buffer; b.serial < from.serial && (nearest == nil || distance(b) < distance(nearest)) {
			nearest = b
		}
	}
	if nearest == nil && m.owner != nil && m.owner.serial < from.serial {
		return m.owner
	}
	return nearest
}
