package ledger

import (
	"math"
	"reflect"
	"time"

	"qtrace/trace"
)

// Hooks are how a rule or a section listens. A nil hook costs nothing.
type Hooks struct {
	// Event is called after any event but a fault has been applied, unless it
	// lies past the end of the scope. b is the buffer that it concerns, or nil.
	Event func(event trace.Event, b *Buffer)
	// Always is called last for every event, faults and those past the end of the
	// scope included. It must be cheap, and must not keep a fault.
	Always func(event trace.Event, b *Buffer)
	// Touched says that a fault or a populate touched r, in or out of scope.
	// It is called for every fault, so it must be cheap.
	Touched func(p *Process, r trace.Range, head trace.Header, stack *trace.Stack)
	// Fault is called for every fault that [Ledger.Counts]. It must be cheap
	// and must not keep e. b is nil on unnamed memory.
	Fault func(p *Process, e *trace.Fault, b *Buffer)
	// DatapathFault is called for each fault in scope that [report.IsDatapathFault] holds for.
	DatapathFault func()
	// Reassigned says that the fault with this serial number now belongs to b,
	// which is nil for unnamed memory.
	Reassigned func(serial uint64, b *Buffer)
	// Dropped says that p has lost these pages, before its mappings and buffers change.
	Dropped func(p *Process, pages trace.Range, by *Drop)
	// Deregistered says that the kernel's object behind b is gone.
	Deregistered func(b *Buffer)
	// ObjectBegan says that a process holds o, which a call made or the trace found.
	ObjectBegan func(o *Object)
	// ObjectResized says that the Bytes of o have changed.
	ObjectResized func(o *Object, before uint64, t time.Duration)
	// ObjectEnded says that o is gone. At an exec or an exit it follows SpaceEnding.
	ObjectEnded func(o *Object, how End, t time.Duration)
	// Called is for every control call, in or out of scope. It follows the three hooks above.
	Called func(c *Call)
	// PinnedChanged says that the PinnedBytes of p have changed. It is not called for an exec or an exit.
	PinnedChanged func(p *Process, before uint64, t time.Duration)
	// DontFork says that b is kept from children. It may come more than once.
	DontFork func(b *Buffer)
	// Marked says that m lies over b, whichever of the two came first.
	Marked func(b *Buffer, m *Mark, head trace.Header)
	// NamesComplete follows Marked, once the other rings of the same object
	// have been named too: before the next event that describes no buffer.
	NamesComplete func()
	// Forked is called for a fork that copies the address space.
	Forked func(f *Fork)
	// Crashed is called for a crash. Repeats of its signal are left out.
	Crashed func(c *Crash)
	// SpaceEnding is called at an exec or an exit, while the address space is still whole.
	SpaceEnding func(p *Process, t time.Duration)
	// ProcessEnded follows the SpaceEnding of an exit.
	ProcessEnded func(p *Process)
	// Woken is called when a time given to [Ledger.WakeAt], by anyone, has come.
	Woken func()
}

// hookLists has the hooks that are not nil, in the order in which they came.
type hookLists struct {
	event         []func(trace.Event, *Buffer)
	always        []func(trace.Event, *Buffer)
	touched       []func(*Process, trace.Range, trace.Header, *trace.Stack)
	fault         []func(*Process, *trace.Fault, *Buffer)
	datapathFault []func()
	reassigned    []func(uint64, *Buffer)
	dropped       []func(*Process, trace.Range, *Drop)
	deregistered  []func(*Buffer)
	objectBegan   []func(*Object)
	objectResized []func(*Object, uint64, time.Duration)
	objectEnded   []func(*Object, End, time.Duration)
	called        []func(*Call)
	pinnedChanged []func(*Process, uint64, time.Duration)
	dontFork      []func(*Buffer)
	marked        []func(*Buffer, *Mark, trace.Header)
	namesComplete []func()
	forked        []func(*Fork)
	crashed       []func(*Crash)
	spaceEnding   []func(*Process, time.Duration)
	processEnded  []func(*Process)
	woken         []func()
}

// Listen adds hooks, which are called after those of earlier listeners.
func (l *Ledger) Listen(h Hooks) {
	addHook(&l.hooks.event, h.Event)
	addHook(&l.hooks.always, h.Always)
	addHook(&l.hooks.touched, h.Touched)
	addHook(&l.hooks.fault, h.Fault)
	addHook(&l.hooks.datapathFault, h.DatapathFault)
	addHook(&l.hooks.reassigned, h.Reassigned)
	addHook(&l.hooks.dropped, h.Dropped)
	addHook(&l.hooks.deregistered, h.Deregistered)
	addHook(&l.hooks.objectBegan, h.ObjectBegan)
	addHook(&l.hooks.objectResized, h.ObjectResized)
	addHook(&l.hooks.objectEnded, h.ObjectEnded)
	addHook(&l.hooks.called, h.Called)
	addHook(&l.hooks.pinnedChanged, h.PinnedChanged)
	addHook(&l.hooks.dontFork, h.DontFork)
	addHook(&l.hooks.marked, h.Marked)
	addHook(&l.hooks.namesComplete, h.NamesComplete)
	addHook(&l.hooks.forked, h.Forked)
	addHook(&l.hooks.crashed, h.Crashed)
	addHook(&l.hooks.spaceEnding, h.SpaceEnding)
	addHook(&l.hooks.processEnded, h.ProcessEnded)
	addHook(&l.hooks.woken, h.Woken)
}

func addHook[F any](list *[]F, hook F) {
	if !reflect.ValueOf(hook).IsNil() {
		*list = append(*list, hook)
	}
}

const never = time.Duration(math.MaxInt64)

// WakeAt asks for Hooks.Woken after the first event at or past time t. Only the
// earliest request is kept, so a listener that is woken too early asks again.
func (l *Ledger) WakeAt(t time.Duration) { l.wakeAt = min(l.wakeAt, t) }
