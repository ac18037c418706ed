package analysis

import (
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

func init() {
	moreRuleCases[report.RuleRegisterSlow] = slowRegisterCases
	moreRuleCases[report.RuleRegisterChurn] = churnCases
	moreRuleCases[report.RulePinLeak] = append(givenUpCases, growthCases...)
}

// slowly registers 512 MiB in a second, of which it pins for 900 ms.
func slowly(s *stream, faults uint64) (*trace.Map, *trace.Control) {
	m := s.mmap(at(ring, 512*mib))
	c := s.registerIn("load_model", m.Range).Control
	c.Duration, c.PinTime, c.Faults, c.PinFaults = time.Second, 900*time.Millisecond, faults, faults
	return m, c
}

func slowlyBut(faults uint64, change func(s *stream, m *trace.Map, c *trace.Control)) func(*stream) {
	return func(s *stream) {
		m, c := slowly(s, faults)
		change(s, m, c)
	}
}

const allPages = 512 * mib / page

var slowRegisterCases = []ruleCase{
	{"untouched memory", func(s *stream) { slowly(s, allPages) },
		found("warning: registering 512 MiB at 0x7f0000000000 on hns_0 in load_model on thread app 100 took 1 s", "900 ms", "131,072 faults", "several threads")},
	{"huge pages are allowed", slowlyBut(allPages, func(s *stream, _ *trace.Map, _ *trace.Control) { s.start.Host.THP = "madvise" }), found("MADV_HUGEPAGE")},
	{"it has huge pages already", slowlyBut(256, func(s *stream, _ *trace.Map, _ *trace.Control) { s.start.Host.THP = "always" }), found("256 faults", "several threads")},
	{"hugetlb", slowlyBut(1, func(_ *stream, m *trace.Map, _ *trace.Control) { m.PageSize = 512 * mib }), found("1 fault")},
	{"a file", slowlyBut(allPages/16, func(_ *stream, m *trace.Map, _ *trace.Control) { m.Name = "/data/weights" }), found("8,192 faults")},
	{"a quarter was untouched", func(s *stream) { slowly(s, allPages/4) }, found("32,768 faults")},
	{"just 100 ms", slowlyBut(allPages, func(_ *stream, _ *trace.Map, c *trace.Control) {
		c.Duration, c.PinTime = 100*time.Millisecond, 50*time.Millisecond
	}), found("100 ms")},
	{"the trace ends in it", slowlyBut(5000, func(_ *stream, _ *trace.Map, c *trace.Control) {
		c.Unfinished, c.ID, c.PinFaults, c.PinTime = true, 0, 0, 0
	}),
		found("had taken 1 s and 5,000 faults")},
	{"through UCX", slowlyBut(allPages, func(_ *stream, _ *trace.Map, c *trace.Control) {
		c.Stack = &trace.Stack{Frames: []trace.Frame{{File: "/usr/lib/libucp.so.0"}, {Function: "send_tensor"}}, Site: 1}
	}), found("in send_tensor (through UCX)")},
	{"99 ms", slowlyBut(allPages, func(_ *stream, _ *trace.Map, c *trace.Control) {
		c.Duration, c.PinTime = 99*time.Millisecond, 98*time.Millisecond
	}), nil},
	{"the pages were there", func(s *stream) { slowly(s, 0) }, nil},
	{"nearly all were there", func(s *stream) { slowly(s, 300) }, nil},
	{"the device was slow", slowlyBut(allPages, func(_ *stream, _ *trace.Map, c *trace.Control) { c.PinTime = 400 * time.Millisecond }), nil},
	{"a small one that was preempted", slowlyBut(64, func(s *stream, _ *trace.Map, c *trace.Control) {
		s.start.Host.THP, c.End = "always", c.Start+64*page
	}), nil},
	{"a small one that waited for swap", slowlyBut(8, func(_ *stream, _ *trace.Map, c *trace.Control) {
		c.End, c.Delay.Reason = c.Start+8*page, trace.ReasonIO
	}), found("32 KiB", "8 faults")},
	{"it waited for a lock", slowlyBut(allPages, func(_ *stream, _ *trace.Map, c *trace.Control) { c.Delay.Reason = trace.ReasonLock }), nil},
	{"it failed", slowlyBut(allPages, func(_ *stream, _ *trace.Map, c *trace.Control) { c.Errno, c.ID = syscall.EFAULT, 0 }), nil},
}

// transfers registers and releases a range for each of n transfers.
func transfers(n uint64, each func(s *stream, i uint64) trace.Range) func(*stream) {
	return func(s *stream) {
		for i := range n {
			s.unmake(s.registerIn("send_one", each(s, i)))
		}
	}
}

func sameBuffer(*stream, uint64) trace.Range { return at(heap, mib) }

func onDevices(devices, rounds int) func(*stream) {
	return func(s *stream) {
		for i := range devices * rounds {
			o := s.registerIn("send_one", at(heap, mib))
			o.Device = "mlx5_" + string(rune('0'+i%devices))
			s.unmake(o)
		}
	}
}

var churnCases = []ruleCase{
	{"each transfer", transfers(500, sameBuffer),
		found("warning: the same 1 MiB at 0x550000000000 was registered on hns_0", "in send_one on thread app 100", "(500 times, which took 6 ms)", "keep the registration")},
	{"just 100", transfers(100, sameBuffer), found("(100 times")},
	{"the length varies", transfers(100, func(_ *stream, i uint64) trace.Range { return at(heap, (1+i%4)*page) }), found("4 KiB to 16 KiB")},
	{"three buffers in turn", transfers(330, func(_ *stream, i uint64) trace.Range { return at(heap+i%3*mib, mib) }), found("(330 times")},
	{"among many other ranges", transfers(12000, func(_ *stream, i uint64) trace.Range {
		if i > 9000 && i%20 == 0 {
			return at(heap, page)
		}
		return at(ring+i*page, page)
	}), found("(149 times")},
	{"on each of two devices", onDevices(2, 100), found("(200 times")},
	{"99", transfers(99, sameBuffer), nil},
	{"ranges differ", transfers(500, func(_ *stream, i uint64) trace.Range { return at(heap+i*5000, 5000) }), nil},
	{"several devices", onDevices(8, 20), nil},
	{"fresh pages at one address", transfers(500, func(s *stream, _ uint64) trace.Range {
		s.munmap(at(ring, mib))
		return s.mmap(at(ring, mib)).Range
	}), nil},
	{"side by side", func(s *stream) {
		s.unmake(s.registerIn("open", at(heap, mib)))
		for range 200 {
			s.registerIn("open", at(heap, mib))
		}
	}, nil},
	{"refused each time", func(s *stream) {
		for range 200 {
			add(s, &trace.Control{Range: at(heap, mib), Object: trace.ObjectMR, Errno: syscall.EFAULT, Stack: in("retry")})
		}
	}, nil},
	{"the rings of irdma", func(s *stream) {
		for range 200 {
			o := s.registerIn("create", at(heap, page))
			queue := s.name(trace.KindCQ, o.Range)
			queue.Replaces, o.buffer = o.Buffer, queue
			s.unmake(o)
		}
	}, nil},
}

// givingUp registers so many MiB, one at a time, and then does something with each.
func givingUp(mibs uint64, shared bool, then func(s *stream, o madeObject)) func(*stream) {
	return func(s *stream) {
		s.mmap(at(ring, mibs*mib)).Shared = shared
		for i := range mibs {
			then(s, s.registerIn("connect", at(ring+i*mib, mib)))
		}
	}
}

func dontNeed(s *stream, o madeObject) { s.madvise(o.Range, trace.AdviceDontNeed) }
func unmap(s *stream, o madeObject)    { s.munmap(o.Range) }

// unmappedPool gives up 32 MiB, and deregisters them after a while.
func unmappedPool(after time.Duration) func(*stream) {
	return func(s *stream) {
		o := s.registerIn("connect", s.mmap(at(ring, 32*mib)).Range)
		s.munmap(o.Range)
		s.now += after
		s.unmake(o)
	}
}

func foundAbsent(shared bool) func(*stream) {
	return func(s *stream) {
		add(s, &trace.Map{Range: at(ring, 32*mib), Name: "[anon]", Found: true, Shared: shared})
		add(s, &trace.Residency{ID: s.foundMR(at(ring, 32*mib)).buffer.ID, Pages: 8192, Resident: 2048})
	}
}

var givenUpCases = []ruleCase{
	{"DONTNEED", givingUp(16, false, dontNeed),
		found("warning: 16 MiB stay pinned in app 100", "hns_0 mr 1 (registered in connect) and 15 more", "MADV_DONTNEED in advise", "before it is freed")},
	{"munmap, and the exit at once", func(s *stream) { givingUp(20, false, unmap)(s); s.exit(0) }, found("20 MiB", "munmap in give_back")},
	{"one address again and again", func(s *stream) {
		for range 20 {
			unmap(s, s.registerIn("connect", s.mmap(at(ring, mib)).Range))
		}
	}, found("20 MiB")},
	{"dropped twice, and in parts", givingUp(32, false, func(s *stream, o madeObject) {
		s.madvise(at(o.Start, mib/4), trace.AdviceDontNeed)
		s.madvise(at(o.Start+mib/2, mib/4), trace.AdviceDontNeed)
		s.munmap(at(o.Start+mib/8, mib/2))
	}), found("24 MiB")},
	{"a hole in its file", givingUp(16, true, func(s *stream, o madeObject) {
		add(s, &trace.PinCheck{Range: o.Range, ID: o.Buffer, Replaced: true})
	}), found("16 MiB")},
	{"released only after minutes", unmappedPool(5 * time.Minute), found("32 MiB")},
	{"before the trace", foundAbsent(false), found("24 MiB", "registered before the trace")},
	{"15 MiB", givingUp(15, false, dontNeed), nil},
	{"deregistered first", givingUp(32, false, func(s *stream, o madeObject) { s.unmake(o); unmap(s, o) }), nil},
	{"deregistered right afterwards", unmappedPool(3 * time.Second), nil},
	{"still mapped", givingUp(32, false, func(*stream, madeObject) {}), nil},
	{"DONTNEED on shared memory", givingUp(32, true, dontNeed), nil},
	{"shared memory that is absent", foundAbsent(true), nil},
	{"shared memory that is attached again", givingUp(32, true, func(s *stream, o madeObject) { unmap(s, o); s.mmap(o.Range).Shared = true }), nil},
	{"moved", givingUp(32, false, func(s *stream, o madeObject) {
		s.munmap(o.Range).Call = trace.CallMremap
		add(s, &trace.Move{From: o.Range, To: s.mmap(at(o.Start+1<<30, mib)).Range})
	}), nil},
	{"on demand", givingUp(32, false, func(s *stream, o madeObject) { o.buffer.Backing = trace.BackingOnDemand; unmap(s, o) }), nil},
	{"UCX's cache was told", givingUp(32, false, func(s *stream, o madeObject) {
		o.buffer.Stack = &trace.Stack{Frames: []trace.Frame{{File: "/usr/lib/libucs.so.0"}, {Function: "send"}}, Site: 1}
		s.munmap(o.Range).Stack = &trace.Stack{Frames: []trace.Frame{{File: "/usr/lib/libucm.so.0"}, {Function: "free_it"}}, Site: 1}
	}), nil},
}

// holding makes one call site hold as many registrations as level says for each second, and ends the oldest first.
func holding(seconds int, level func(second int) int) func(*stream) {
	return func(s *stream) { s.follow(seconds, level) }
}

func (s *stream) follow(seconds int, level func(second int) int) (held []madeObject) {
	for second := range seconds + 1 {
		// One always goes and one comes, as in a cache that is full.
		for keep := min(len(held), level(second)) - 1; len(held) > max(0, keep); held = held[1:] {
			s.unmake(held[0])
		}
		for len(held) < level(second) {
			held = append(held, s.registerIn("accept", at(ring+uint64(s.lastID)*page, page)))
		}
		s.now += time.Second
	}
	return held
}

func steadily(second int) int { return second }

var growthCases = []ruleCase{
	{"a minute of growth", holding(62, steadily),
		found("warning: app 100 holds 62 registrations with 248 KiB pinned, made in accept", "grown by 62 in the last 63 s", "error paths")},
	{"slowly, for hours", holding(7200, func(second int) int { return second / 300 }), found("holds 24 registrations")},
	{"under a working set that varies", holding(300, func(second int) int { return second/3 + rand.New(rand.NewPCG(1, uint64(second))).IntN(20) }), found("in accept")},
	{"after a quiet hour", holding(3700, func(second int) int { return 10 + max(0, second-3600) }), found("holds 110")},
	{"until the exit", func(s *stream) { s.follow(90, steadily); s.exit(0) }, found("holds 90")},
	{"until the device is closed", func(s *stream) {
		for _, o := range s.follow(90, steadily) {
			s.closeOn(o)
		}
	}, found("holds 90")},
	{"QPs that pin nothing", func(s *stream) {
		for range 30 {
			s.now += 3 * time.Second
			s.createIn("reconnect", trace.ObjectQP, 0)
		}
	}, found("holds 30 QPs, made in reconnect")},
	{"a few large ones", func(s *stream) {
		for i := range uint64(8) {
			s.now += 10 * time.Second
			s.registerIn("load", at(ring+i*64*mib, 64*mib))
		}
	}, found("grown by 448 MiB")},
	{"under a minute", holding(58, func(second int) int { return 10 * second }), nil},
	{"a pool", holding(600, func(second int) int { return min(200, 50*second) }), nil},
	{"a pool in two steps", holding(100, func(second int) int { return 100 + 100*(second/90) }), nil},
	{"a cache that has just filled", holding(70, func(second int) int { return min(55, second) }), nil},
	{"a cache that filled slowly", holding(600, func(second int) int { return min(200, second) }), nil},
	{"a cache that is flushed when full", holding(590, func(second int) int { return second % 100 }), nil},
	{"bursts that grow", holding(200, func(second int) int { return second * (second % 2) }), nil},
	{"a handful of connections", holding(120, func(second int) int { return second / 20 }), nil},
	{"all released in the end", func(s *stream) {
		for _, o := range s.follow(90, steadily) {
			s.unmake(o)
		}
	}, nil},
	{"they replace those from before the trace", func(s *stream) {
		var old []madeObject
		for i := range uint64(100) {
			old = append(old, s.foundMR(at(heap+i*page, page)))
		}
		for _, o := range old {
			s.now += time.Second
			s.unmake(o)
			s.registerIn("accept", o.Range)
		}
	}, nil},
}

func TestMemoryThatWasJustGivenUpIsNoLeakYet(t *testing.T) {
	s := newStream()
	givingUp(20, false, unmap)(s)
	equal(t, "findings at once", len(findingsOf(s.report(t, Options{}), report.RulePinLeak)), 0)
	for range 16 {
		s.createIn("go_on", trace.ObjectCQ, 0)
	}
	equal(t, "findings once the process has gone on", len(findingsOf(s.report(t, Options{}), report.RulePinLeak)), 1)
}

func TestOnFindingGetsEveryRegistrationOfAChurn(t *testing.T) {
	s := newStream()
	transfers(120, sameBuffer)(s)
	counts := map[string]uint64{}
	s.analyze(Options{OnFinding: func(rule string, _ Severity, count uint64) { counts[rule] += count }})
	equal(t, "counts", counts, map[string]uint64{report.RuleRegisterChurn: 120})
}

func TestGatesOnRegistrationsNeedTheirCalls(t *testing.T) {
	for _, rule := range []string{report.RuleRegisterSlow, report.RuleRegisterChurn, report.RulePinLeak} {
		gate, _ := ParseGate(rule)
		s := newStream()
		s.name(trace.KindSQ, at(ring, page))
		s.registerIn("open", at(heap, page))
		add(s, &trace.Stop{})
		equal(t, rule, gate.Check(s.report(t, Options{})), Outcome{})
		equal(t, rule+" with --kind sq", gate.Check(s.report(t, Options{Kinds: []trace.Kind{trace.KindSQ}})).Verdict, Inconclusive)
		s.start.ControlCalls = false
		equal(t, rule+" on an old recording", gate.Check(s.report(t, Options{})).Verdict, Inconclusive)
	}
}
