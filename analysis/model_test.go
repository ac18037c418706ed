package analysis

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/trace"
)

// model attributes faults by looking at every buffer and every earlier fault.
type model struct {
	buffers []*modelBuffer
	faults  []*modelFault
}

type modelBuffer struct {
	*trace.Buffer
	live     bool
	unmapped []trace.Range
	counts   PhaseCounts
}

type modelFault struct {
	*trace.Fault
	owner *modelBuffer
	waits bool // for a buffer to be named
}

func (m *model) holder(f *trace.Fault) (best *modelBuffer) {
	for _, b := range m.buffers {
		gone := slices.ContainsFunc(b.unmapped, func(r trace.Range) bool { return r.Contains(f.Address) })
		if !b.live || b.PID != f.PID || !b.Contains(f.Address) || gone {
			continue
		}
		if best == nil || b.Bytes() < best.Bytes() || b.Bytes() == best.Bytes() && (b.Kind.IsQueue() || !best.Kind.IsQueue()) {
			best = b
		}
	}
	return best
}

func (m *model) add(event trace.Event) {
	pid := event.Head().PID
	switch e := event.(type) {
	case *trace.Fault:
		f := &modelFault{Fault: e, owner: m.holder(e)}
		f.waits = e.Verb == trace.VerbNone && (f.owner == nil || e.Control)
		m.faults = append(m.faults, f)
		if f.owner != nil && f.waits {
			f.owner.counts.Setup++
		} else if f.owner != nil {
			f.owner.counts.Datapath++
		}
	case *trace.Buffer:
		m.name(&modelBuffer{Buffer: e, live: true})
	case *trace.Release:
		m.buffers[e.ID-1].live = false
	case *trace.Unmap:
		m.end(pid, e.Range)
	case *trace.Exec:
		m.end(pid, trace.Range{End: math.MaxUint64})
	}
}

func (m *model) name(b *modelBuffer) {
	m.buffers = append(m.buffers, b)
	for _, f := range m.faults {
		if !f.waits || f.PID != b.PID || !b.Contains(f.Address) {
			continue
		}
		f.waits = false
		if f.owner == nil {
			b.counts.Setup++
		} else if f.owner.live && b.Bytes() < f.owner.Bytes() {
			f.owner.counts.Setup--
			b.counts.Setup++
		}
	}
}

func (m *model) end(pid int, r trace.Range) {
	for _, f := range m.faults {
		f.waits = f.waits && (f.PID != pid || !r.Contains(f.Address))
	}
	for _, b := range m.buffers {
		if b.PID == pid {
			b.unmapped = append(b.unmapped, r)
			b.live = b.live && r.Start != 0
		}
	}
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func randomRange(random *rand.Rand) trace.Range {
	unit := pick[uint64](random, 1024, page)
	return at(ring+random.Uint64N(32*page/unit)*unit, (1+random.Uint64N(8))*unit)
}

func TestAttributionAgreesWithModel(t *testing.T) {
	for seed := range uint64(300) {
		random, s := rand.New(rand.NewPCG(seed, 1)), newStream()
		for range 300 {
			s.as(pick(random, parent, child))
			switch r, roll := randomRange(random), random.IntN(100); {
			case roll < 50:
				s.touch(r.Start).Control = roll < 15
			case roll < 60:
				s.post(r.Start)
			case roll < 80:
				s.name(pick(random, trace.KindSQ, trace.KindMR), r)
			case roll < 93 && s.lastID > 0:
				add(s, &trace.Release{ID: 1 + trace.BufferID(random.Uint64N(uint64(s.lastID)))})
			case roll < 99:
				s.munmap(r.Pages(page))
			default:
				add(s, &trace.Exec{})
			}
		}
		var m model
		for _, event := range s.events {
			m.add(event)
		}
		var want []PhaseCounts
		for _, b := range m.buffers {
			want = append(want, b.counts)
		}
		if got := phases(s.report(t, Options{})); !slices.Equal(got, want) {
			t.Fatalf("seed %d:\n got %v\nwant %v", seed, got, want)
		}
	}
}

// chaos writes events of every type with no regard for sense, as a damaged recording may hold them.
func chaos(random *rand.Rand, count int) *stream {
	s := newStream()
	s.start.Host.CopyOnFork = pick(random, trace.Yes, trace.No)
	s.start.Host.MaxMapCount = 40
	for range count {
		s.as(pick(random, parent, parent, parent, child, child+1, 0))
		r := randomRange(random)
		if random.IntN(20) == 0 {
			r = trace.Range{Start: pick[uint64](random, 0, ring, math.MaxUint64), End: pick[uint64](random, 0, ring, math.MaxUint64)}
		}
		id, coin := trace.BufferID(random.Uint64N(uint64(s.lastID)+2)), random.IntN(2) == 0
		errno := pick[syscall.Errno](random, 0, 0, 0, syscall.ENOMEM, syscall.EINVAL, syscall.EAGAIN)
		kind := pick(random, trace.KindSQ, trace.KindMR, trace.KindQueue, trace.KindWRID, trace.KindDoorbell)
		touch := func() {
			f := s.touch(r.Start)
			f.Verb, f.Cause, f.Control, f.Code = trace.Verb(random.IntN(7)), trace.Cause(random.IntN(9)), coin, random.IntN(9) == 0
		}
		name := func() {
			b := s.name(kind, r)
			b.Source, b.Backing, b.Found = trace.Source(random.IntN(3)), pick(random, b.Backing, trace.Backing(random.IntN(5))), coin
			b.Replaces = pick(random, 0, 0, id)
		}
		pick(random, touch, touch, touch, touch, name, name,
			func() { s.announce(kind, r) },
			func() { s.protect(kind, r) },
			func() { add(s, &trace.Release{ID: id}) },
			func() { add(s, &trace.Residency{ID: id, Pages: 4, Cold: 1}) },
			func() {
				add(s, &trace.Map{Range: r, Shared: coin, DontFork: coin, Found: errno == 0, MapCount: random.IntN(50)})
			},
			func() { s.munmap(r).Call = pick(random, trace.CallMunmap, trace.CallMremap) },
			func() { add(s, &trace.Move{From: r, To: randomRange(random)}) },
			func() {
				pick(random,
					func() { add(s, &trace.MapFailure{MapCount: 40}) },
					func() { add(s, &trace.Usage{MapCount: random.IntN(50), ForkSafe: coin}) },
					func() { add(s, &trace.Thread{Comm: "worker"}) },
					func() { add(s, &trace.Process{Parent: parent, Comm: "app"}) },
					func() { add(s, &trace.Map{Range: r, Name: "[heap]", DontFork: true, Found: true}) },
					func() { add(s, &trace.Pin{Range: r, Errno: syscall.ENOMEM, MemlockLimit: page}) },
					func() {
						e := s.madvise(r, pick(random, trace.AdviceDontFork, trace.AdviceDontNeed))
						e.Call, e.Target, e.Errno = trace.CallProcessMadvise, pick(random, parent, child, 1), errno
					},
					func() { s.now += time.Second },
				)()
			},
			func() {
				s.madvise(r, pick(random, trace.AdviceDontFork, trace.AdviceDoFork, trace.AdviceDontNeed)).Errno = errno
			},
			func() { add(s, &trace.Populate{Range: r, Faults: 5}) },
			func() { s.pin(r, 3).Errno = errno },
			func() { s.segfault(r.Start).Handled = coin },
			func() {
				pick(random, func() { s.fork(pick(random, child, child+1)) }, func() { s.exit(syscall.SIGSEGV) }, func() { add(s, &trace.Exec{}) }, touch)()
			},
		)()
	}
	return s
}

func TestAnyStreamAddsUp(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 2))
		s := chaos(random, 300)
		options := pick(random, Options{}, Options{}, Options{Kinds: []trace.Kind{trace.KindSQ}}, Options{Verbs: []trace.Verb{trace.VerbPollCQ}},
			Options{PIDs: []int{parent}}, Options{From: 100 * time.Microsecond, To: 300 * time.Microsecond})
		r := s.report(t, options)

		var faults, kernel uint64
		for _, event := range s.events {
			if scope := ledger.Scope(r.Scope); !scope.HasPID(event.Head().PID) || !scope.HasTime(event.Head().Time) {
				continue
			}
			switch e := event.(type) {
			case *trace.Fault:
				faults++
			case *trace.Populate:
				kernel += e.Faults
			case *trace.Pin:
				kernel += e.Faults
			}
		}
		for _, p := range r.Processes {
			if p.OtherPopulate > kernel || p.OtherPin > kernel {
				t.Errorf("process %+v has more than the %d faults left", p, kernel)
			}
			faults, kernel = faults-p.Faults, kernel-p.OtherPopulate-p.OtherPin
		}
		for _, counts := range phases(r) {
			kernel -= counts.Populate + counts.Pin
		}
		equal(t, "CPU and kernel faults that are nowhere", []uint64{faults, kernel}, []uint64{0, 0})

		// Replay must equal live, though top and serve ask for reports along the way.
		var calls, quietCalls []string
		quiet, watched := New(logFindings(options, &quietCalls)), New(logFindings(options, &calls))
		for _, event := range s.events {
			quiet.Add(event)
			watched.Add(event)
			if random.IntN(40) == 0 {
				watched.Report()
				equal(t, "calls of OnFinding", calls, quietCalls)
			}
		}
		if !bytes.Equal(encode(t, watched.Report()), encode(t, r)) {
			t.Error("asking for a report changed a later one")
		}
		s.analyze(Options{ForgetEnded: true}).Report()
		if t.Failed() {
			t.Fatalf("with seed %d and %+v", seed, options)
		}
	}
}
