package snapshot

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"qtrace/internal/spans"
	"qtrace/internal/tracetest"
	"qtrace/trace"
)

const page = tracetest.PageSize

// programs makes the events of a few processes that map, register, advise, fork and fault at random, in a small range of addresses.
type programs struct {
	random *rand.Rand
	emit   func(trace.Event)
	now    time.Duration
	step   time.Duration
	live   []*program
	stacks []*trace.Stack
	pids   int
	ids    uint64
}

type program struct {
	pid      int
	mappings spans.Map[struct{}]
	held     []*trace.Buffer
	forkSafe bool
	// stale has the registrations whose pages were replaced. They are never released: of
	// one that ended before the window, a snapshot cannot say that it was registered anew.
	stale []*trace.Buffer
}

func newPrograms(seed uint64, step time.Duration, emit func(trace.Event)) *programs {
	g := &programs{random: rand.New(rand.NewPCG(seed, 1)), emit: emit, step: step, pids: 100}
	for i := range 4 {
		g.stacks = append(g.stacks, &trace.Stack{Frames: []trace.Frame{{Function: fmt.Sprint("site", i), File: "/bin/app"}}})
	}
	start := tracetest.Lap{}.Start()
	start.StuckFaults, start.ControlCalls, start.Operations = true, true, true
	emit(start)
	emit(&trace.Device{Name: "hns_0", Driver: "hns"})
	g.start(nil, trace.OriginFound)
	return g
}

func pick[T any](g *programs, from []T) T { return from[g.random.IntN(len(from))] }

func (g *programs) oneIn(n int) bool { return g.random.IntN(n) == 0 }

func (g *programs) head(p *program) trace.Header {
	g.now += time.Microsecond
	return trace.Header{Time: g.now, PID: p.pid, TID: p.pid}
}

func (g *programs) anyPages() trace.Range {
	start := 1<<30 + page*g.random.Uint64N(64)
	return trace.Range{Start: start, End: start + page*(1+g.random.Uint64N(6))}
}

// mappedPages returns a part of one mapping, which may be empty.
func (g *programs) mappedPages(p *program) trace.Range {
	r := g.anyPages()
	for span := range p.mappings.Within(r) {
		return span.Intersect(r)
	}
	return trace.Range{}
}

func (g *programs) start(parent *program, origin trace.Origin) *program {
	g.pids++
	p := &program{pid: g.pids, forkSafe: g.oneIn(2)}
	e := &trace.Process{Header: g.head(p), Comm: "app", Origin: origin}
	if parent != nil {
		e.Parent, e.TID, e.Stack, p.mappings = parent.pid, parent.pid, pick(g, g.stacks), parent.mappings.Clone()
	}
	g.emit(e)
	g.live = append(g.live, p)
	return p
}

func (g *programs) runUntil(t time.Duration) {
	for g.now < t {
		g.now += g.step
		switch p, n := pick(g, g.live), g.random.IntN(100); {
		case n < 15:
			g.mmap(p, g.anyPages())
		case n < 23:
			g.munmap(p, g.anyPages(), trace.CallMunmap)
		case n < 25:
			g.mremap(p)
		case n < 37:
			g.register(p)
		case n < 49:
			g.deregister(p)
		case n < 55:
			g.advise(p, g.mappedPages(p), pick(g, []trace.Advice{trace.AdviceDontNeed, trace.AdviceWipeOnFork, trace.AdviceKeepOnFork, trace.AdviceFree}))
		case n < 58:
			g.change(p)
		case n < 60:
			g.remark(p)
		default:
			g.fault(p)
		}
	}
}

func (g *programs) mmap(p *program, r trace.Range) {
	g.munmap(p, r, trace.CallMmap)
	p.mappings.Set(r, struct{}{})
	g.emit(&trace.Map{Header: g.head(p), Range: r, Name: pick(g, []string{"[anon]", "[anon]", "/data"}), MapCount: p.mappings.Len()})
	g.emit(&trace.Operation{Header: g.head(p), Range: r, Activity: trace.ActivityMmap, Duration: time.Microsecond})
}

// munmap first releases what lies there. A registration is sometimes left, as a leak.
func (g *programs) munmap(p *program, r trace.Range, call trace.Call) {
	for _, b := range slices.Clone(p.held) {
		if !b.Intersect(r).Empty() && (b.Kind != trace.KindMR || !g.oneIn(8)) {
			g.release(p, b)
		}
	}
	if p.mappings.Overlaps(r) {
		p.mappings.Delete(r)
		g.emit(&trace.Unmap{Header: g.head(p), Range: r, Call: call, Stack: pick(g, g.stacks)})
	}
}

func (g *programs) mremap(p *program) {
	from, to := g.mappedPages(p), g.anyPages()
	if to.End = to.Start + from.Bytes(); from.Empty() || p.mappings.Overlaps(to) {
		return
	}
	g.munmap(p, from, trace.CallMremap)
	p.mappings.Set(to, struct{}{})
	g.emit(&trace.Map{Header: g.head(p), Range: to, Name: "[anon]", MapCount: p.mappings.Len()})
	g.emit(&trace.Move{Header: g.head(p), From: from, To: to})
}

func (g *programs) advise(p *program, r trace.Range, advice trace.Advice) {
	if !r.Empty() {
		g.emit(&trace.Advise{Header: g.head(p), Range: r, Advice: advice, Call: trace.CallMadvise, Target: p.pid, MapCount: p.mappings.Len(), Stack: pick(g, g.stacks)})
	}
}

func (p *program) pinned() (bytes uint64) {
	for _, b := range p.held {
		bytes += b.Bytes()
	}
	return bytes
}

func (g *programs) control(p *program, b *trace.Buffer, action trace.Action) {
	g.emit(&trace.Control{
		Header: g.head(p), Range: b.Range, Action: action, Object: b.Object, ID: trace.ObjectID(b.ID), Number: b.Number, Device: b.Device,
		Buffer: b.ID, Duration: time.Microsecond, HeldBytes: b.Bytes(), PinnedBytes: p.pinned(), Stack: b.Stack,
	})
}

func (g *programs) register(p *program) {
	r := g.mappedPages(p)
	if r.Empty() || slices.ContainsFunc(p.held, func(b *trace.Buffer) bool { return !b.Intersect(r).Empty() }) {
		return
	}
	if p.forkSafe {
		g.advise(p, r, trace.AdviceDontFork)
	}
	if g.oneIn(12) {
		g.emit(&trace.Pin{Header: g.head(p), Range: r, Errno: syscall.EFAULT, PinnedBytes: p.pinned(), MemlockLimit: 1 << 30, Stack: pick(g, g.stacks)})
		return
	}
	g.ids++
	b := &trace.Buffer{
		Range: r, ID: trace.BufferID(g.ids), Kind: trace.KindMR, Object: trace.ObjectMR, Number: uint32(g.ids), Device: "hns_0",
		Source: trace.SourceKernel, Backing: trace.BackingPinned, Stack: pick(g, g.stacks), Checked: true,
	}
	action := trace.ActionRegister
	if g.oneIn(2) {
		b.Kind, b.Object, action = trace.KindSQ, trace.ObjectQP, trace.ActionCreate
	}
	p.held = append(p.held, b)
	defer g.elaborate(p, b)
	g.emit(&trace.Pin{Header: g.head(p), Range: r, Faults: r.Bytes() / page, PinnedBytes: p.pinned(), MemlockLimit: 1 << 30})
	b.Header = g.head(p)
	g.emit(b)
	g.control(p, b, action)
	g.emit(&trace.Residency{Header: g.head(p), ID: b.ID, Pages: r.Bytes() / page, Resident: 1, Cold: r.Bytes()/page - 1})
}

// elaborate says more of a new buffer.
func (g *programs) elaborate(p *program, b *trace.Buffer) {
	for range g.random.IntN(3) {
		g.emit(&trace.Warm{Header: g.head(p), ID: b.ID, Warmed: 1, Added: page})
	}
	if b.Kind == trace.KindSQ {
		g.control(p, b, trace.ActionModify)
	}
}

func (g *programs) deregister(p *program) {
	if len(p.held) > 2 {
		g.release(p, pick(g, p.held))
	}
}

func (g *programs) release(p *program, b *trace.Buffer) {
	if slices.Contains(p.stale, b) {
		return
	}
	p.held = slices.DeleteFunc(p.held, func(other *trace.Buffer) bool { return other == b })
	g.emit(&trace.Unpin{Header: g.head(p), Range: b.Range, PinnedBytes: p.pinned()})
	g.emit(&trace.Release{Header: g.head(p), ID: b.ID, Stack: pick(g, g.stacks)})
	if g.oneIn(6) { // its device file was closed
		g.emit(&trace.Holding{Header: g.head(p), ID: trace.ObjectID(b.ID), Object: b.Object, Gone: true})
	} else {
		g.control(p, b, map[trace.Kind]trace.Action{trace.KindMR: trace.ActionDeregister, trace.KindSQ: trace.ActionDestroy}[b.Kind])
	}
	if p.forkSafe && !g.oneIn(6) {
		g.advise(p, b.Range, trace.AdviceDoFork)
	}
}

// change forks, spawns, execs or exits.
func (g *programs) change(p *program) {
	switch n := g.random.IntN(8); {
	case n < 3 && len(g.live) < 4:
		g.start(p, trace.OriginFork)
	case n == 3:
		child := g.start(p, trace.OriginVfork)
		g.emit(&trace.Thread{Header: g.head(child), Comm: "spawn"})
		g.exec(child)
		g.exit(child)
	case n == 4 && g.oneIn(4):
		g.exec(p)
	case n > 4 && len(g.live) > 1:
		g.exit(p)
	}
}

func (g *programs) exec(p *program) {
	p.mappings, p.held, p.stale = spans.Map[struct{}]{}, nil, nil
	g.emit(&trace.Exec{Header: g.head(p), Comm: pick(g, []string{"app", "tool"})})
}

func (g *programs) exit(p *program) {
	g.live = slices.DeleteFunc(g.live, func(other *program) bool { return other == p })
	g.emit(&trace.Exit{Header: g.head(p)})
}

func (g *programs) remark(p *program) {
	g.emit(pick(g, []trace.Event{
		&trace.Thread{Header: g.head(p), Comm: pick(g, []string{"poller", "sender"})},
		&trace.Tally{Header: g.head(p), Faults: 7},
		&trace.Library{Header: g.head(p), Path: pick(g, []string{"/lib/libhns.so", "/lib/libmlx5.so"}), Provider: true},
		&trace.Loss{Header: trace.Header{Time: g.now}, Faults: 1, Reason: pick(g, []string{"one reason", "another"})},
		&trace.Notice{Header: trace.Header{Time: g.now}, Text: pick(g, []string{"one warning", "another"}), Warning: true},
		&trace.MapFailure{Header: g.head(p), Call: trace.CallMmap, Bytes: 1 << 40},
		&trace.Signal{Header: g.head(p), Signal: syscall.SIGFPE, Handled: true},
		&trace.Signal{Header: g.head(p), Signal: syscall.SIGSEGV, Address: g.anyPages().Start, Handled: true},
	}))
}

func (g *programs) fault(p *program) {
	if r := g.mappedPages(p); !r.Empty() {
		for _, b := range p.held {
			if b.Contains(r.Start) && g.oneIn(4) {
				if b.Kind == trace.KindMR {
					p.stale = append(p.stale, b)
				}
				g.emit(&trace.PinCheck{Header: g.head(p), Range: trace.Range{Start: r.Start, End: r.Start + page}, Replaced: !g.oneIn(4), Stack: pick(g, g.stacks)})
			}
		}
		g.emit(&trace.Fault{
			Header: g.head(p), Address: r.Start, Duration: time.Duration(1 + g.random.IntN(900)), Stack: pick(g, g.stacks),
			Cause: pick(g, []trace.Cause{trace.CauseFirstTouch, trace.CauseCopyOnWrite}), Verb: pick(g, []trace.Verb{trace.VerbNone, trace.VerbPostSend}),
		})
	}
}
