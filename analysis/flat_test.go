package analysis

import (
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
	"weak"

	"qtrace/internal/limits"
	"qtrace/trace"
)

func (f *feeder) populate(r trace.Range, faults uint64) {
	f.send(&trace.Populate{Range: r, Call: trace.CallMadvise, Faults: faults, Duration: time.Microsecond})
}

func TestPopulatedNeighboursAreJoinedWithTheirCounts(t *testing.T) {
	const pages = 3 * limits.Prefaults
	f := newFeeder(Options{})
	f.populate(at(ring-2*page, 2*page), 1)
	for i := range uint64(pages) {
		f.populate(at(ring+i*page, page), 1)
	}
	f.name(trace.KindSQ, at(ring-2*page, 2*page))
	f.name(trace.KindRQ, at(ring+page, 7*page))
	f.name(trace.KindCQ, at(ring+8*page, (pages-8)*page))
	r := f.Report()
	warns(t, r)
	equal(t, "populate faults", []uint64{r.Buffers[0].Faults.Populate, r.Buffers[1].Faults.Populate, r.Buffers[2].Faults.Populate, r.Processes[0].OtherPopulate},
		[]uint64{1, 7, pages - 8, 1})
}

func TestRangesThatWaitForANameAreBounded(t *testing.T) {
	const ranges, pool = 3 * limits.Prefaults, ring - 64*mib
	for name, fill := range map[string]func(*feeder, trace.Range){
		"populated": func(f *feeder, r trace.Range) { f.populate(r, r.Bytes()/page) },
		"pinned":    func(f *feeder, r trace.Range) { f.send(&trace.Pin{Range: r, Faults: r.Bytes() / page}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFeeder(Options{})
			fill(f, at(pool, mib))
			for i := range uint64(ranges) {
				fill(f, at(ring+2*i*page, page))
			}
			claim := func(r trace.Range) uint64 {
				f.name(trace.KindMR, r)
				buffers := f.Report().Buffers
				return buffers[len(buffers)-1].Faults.Populate + buffers[len(buffers)-1].Faults.Pin
			}
			equal(t, "faults of a part of the pool, and of the newest", []uint64{claim(at(pool, 4*page)), claim(at(ring+2*(ranges-1)*page, page))}, []uint64{4, 1})
			warns(t, f.Report())
			kept := claim(at(ring, 2*ranges*page))
			if kept > limits.Prefaults {
				t.Errorf("%d ranges were kept", kept)
			}
			r := f.Report()
			warns(t, r, limits.PrefaultsWarning)
			equal(t, "all faults", 5+kept+r.Processes[0].OtherPopulate+r.Processes[0].OtherPin, uint64(mib/page+ranges))
		})
	}
}

func TestManyMappingsAreJoined(t *testing.T) {
	const pages = 4 * limits.Mappings
	f := newFeeder(Options{})
	shared, named, hole, other := at(ring+10*page, page), at(ring+20*page, page), at(ring+30*page, page), at(ring+40*page, page)
	for i := range uint64(pages) {
		switch r := at(ring+i*page, page); r {
		case hole:
		case other:
			f.send(&trace.Map{Range: r, Name: "/data"})
		default:
			if f.send(&trace.Map{Range: r, Name: "[anon]", Shared: r == shared}); r == named {
				f.name(trace.KindSQ, at(r.Start, 100))
			}
		}
	}
	p := f.ledger.Process(parent)
	if count := p.Mappings.Len(); count > limits.Mappings {
		t.Errorf("%d mappings are kept", count)
	}
	for _, r := range []trace.Range{shared, named, other, at(ring+(pages-100)*page, page)} {
		span, _ := p.Mappings.At(r.Start)
		equal(t, "a mapping that must stay apart", span.Range, r)
	}
	equal(t, "whether the hole is mapped, and all above it", []bool{p.IsMapped(hole), p.IsMapped(trace.Range{Start: hole.End, End: ring + pages*page})}, []bool{false, true})
	f.name(trace.KindRQ, at(ring+50*page, page))
	warns(t, f.Report())
	f.name(trace.KindCQ, at(ring+60*page, 100))
	warns(t, f.Report(), limits.MappingsWarning)
}

func TestATraceWithoutEndLetsGoOfStacks(t *testing.T) {
	const rounds = 10_000
	f := newFeeder(Options{ForgetEnded: true})
	var stacks []weak.Pointer[trace.Stack]
	newStack := func(site string) *trace.Stack {
		stack := in(site)
		stack.Frames = append(stack.Frames, trace.Frame{Function: fmt.Sprint("caller", len(stacks))})
		stacks = append(stacks, weak.Make(stack))
		return stack
	}
	for i := range uint64(rounds) {
		f.head.TID = 1000 + int(i)
		f.send(&trace.Fault{Address: heap + i*page, Duration: time.Microsecond, Stack: newStack("touch")})
		f.send(&trace.Fault{Address: ring + i*page, Verb: trace.VerbPostSend, Stack: newStack("post")})
		f.lastID++
		f.send(&trace.Buffer{Range: at(ring-mib, page), ID: f.lastID, Kind: trace.KindRQ, Stack: newStack("create")})
		f.send(&trace.Release{ID: f.lastID})
	}
	runtime.GC()
	if held := len(slices.DeleteFunc(stacks, func(p weak.Pointer[trace.Stack]) bool { return p.Value() == nil })); held > 3*rounds/10 {
		t.Errorf("%d stacks of %d are held", held, 3*rounds)
	}

	// The faults that waited for a name still move to it, with their call site.
	f.send(&trace.Buffer{Range: at(ring, rounds*page), ID: f.lastID + 1, Kind: trace.KindSQ, Found: true})
	f.send(&trace.Buffer{Range: at(heap, rounds*page), ID: f.lastID + 2, Kind: trace.KindCQ})
	r := f.Report()
	warns(t, r, limits.RecentBuffersWarning)
	equal(t, "buffers", len(r.Buffers), 1+limits.RecentBuffers+2)
	equal(t, "setup faults", r.Buffers[len(r.Buffers)-1].Faults.Setup, uint64(rounds))
	equal(t, "findings", len(r.Findings), 1)
	equal(t, "the finding", []string{r.Findings[0].CallSite, fmt.Sprint(r.Findings[0].Count)}, []string{"post", fmt.Sprint(rounds)})
}

// Each round has registrations that are spoiled, refused, renewed and ended, at addresses and in processes that are new.
func TestRegistrationsThatComeAndGoLeaveNothing(t *testing.T) {
	f := newFeeder(Options{ForgetEnded: true})
	var round uint64
	heapAfter := func(rounds int) int {
		for range rounds {
			round++
			r, stack := at(ring+round*mib, 4*page), in(fmt.Sprint("site", round%8))
			f.head = trace.Header{Time: f.head.Time, PID: parent, TID: 1000 + int(round%8)}
			if round%2 == 0 {
				f.head.PID = child + int(round)
				f.send(&trace.Process{Parent: parent, Origin: trace.OriginFork})
			}
			f.send(&trace.Map{Range: r, Name: "[anon]"})
			f.send(&trace.Pin{Range: r, Errno: syscall.ENOMEM, Stack: stack})
			first := f.register(r)
			f.drop(r)
			f.refill(r.Start, true)
			second := f.register(r)
			f.send(&trace.Release{ID: first})
			f.send(&trace.Release{ID: second})
			if f.send(&trace.Unmap{Range: r}); round%2 == 0 {
				f.send(&trace.Exit{})
			}
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	// The history, and the tables that are halved when they are full, make it swing by less than this.
	const rounds, bytesEach = 30_000, 64
	if filled := heapAfter(rounds); heapAfter(rounds)-filled > rounds*bytesEach {
		t.Errorf("the heap grew from %d to %d bytes in %d rounds", filled, heapAfter(0), rounds)
	}
	runtime.KeepAlive(f)
}
