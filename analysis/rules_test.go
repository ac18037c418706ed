package analysis

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"qtrace/trace"
)

// A ruleCase gives one finding of its rule, whose message and fix hold the
// parts in want. With no such parts it is a near miss, and must give none.
type ruleCase struct {
	name  string
	write func(s *stream)
	want  []string
}

func found(parts ...string) []string { return parts }

// moreRuleCases is for the init functions of other test files to add to, by rule.
var moreRuleCases = map[string][]ruleCase{}

func TestRules(t *testing.T) {
	cases := map[string][]ruleCase{
		RuleDatapathFault: datapathCases, RuleColdBuffer: coldCases, RuleDontForkSpill: spillCases, RuleDontForkLeak: leakCases,
		RuleForkUnprotected: unprotectedCases, RuleForkStall: stallCases, RuleChildCrash: crashCases, RuleStalePin: staleCases,
		RuleMadviseFailed: madviseCases, RuleVMAPressure: pressureCases, RulePinFailed: pinCases,
	}
	for _, rule := range Rules() {
		cases[rule.Name] = append(cases[rule.Name], moreRuleCases[rule.Name]...)
		fires := func(c ruleCase) bool { return c.want != nil }
		if all := cases[rule.Name]; !slices.ContainsFunc(all, fires) || len(slices.DeleteFunc(slices.Clone(all), fires)) == 0 {
			t.Errorf("%s lacks a case that fires it, or a near miss", rule.Name)
		}
		for _, c := range cases[rule.Name] {
			t.Run(rule.Name+"/"+c.name, func(t *testing.T) {
				s := newStream()
				c.write(s)
				s.now += time.Second
				add(s, &trace.Stop{})
				got := findingsOf(s.report(t, Options{}), rule.Name)
				if len(got) != min(1, len(c.want)) {
					t.Fatalf("findings: %+v", got)
				}
				for _, f := range got {
					t.Log(f.Message)
					contains(t, f.Severity.String()+": "+f.Message+"; fix: "+f.Fix, c.want...)
					if !slices.Contains(rule.Severities, f.Severity) {
						t.Errorf("Rules does not list severity %v", f.Severity)
					}
				}
			})
		}
	}
}

var datapathCases = []ruleCase{
	{"a ring that was pinned read-only", func(s *stream) {
		add(s, &trace.Thread{Comm: "sender"})
		s.name(trace.KindSQ, at(ring, page))
		s.post(ring).Cause = trace.CauseWriteProtect
	}, found("warning: hns_0 qp 1 sq: 1 write-protect fault in post_send from post on thread sender 100", "read-only", "MAP_POPULATE")},
	{"repeats fold, and name the worst", func(s *stream) {
		for i, pages := range []uint64{1, 3, 2} {
			s.fill(s.name(trace.KindSQ, at(ring+uint64(i)*mib, pages*page)).Range)
		}
	}, found("hns_0 qp 2 sq and 2 more: 6 first-touch faults from touch", "6 µs")},
	{"a wrid array", func(s *stream) {
		s.name(trace.KindWRID, at(heap, page)).Backing = trace.BackingPlain
		s.post(heap)
	}, found("wrid", "leaves fresh pages untouched", "MALLOC_PERTURB_")},
	{"other memory in a verb", func(s *stream) { s.post(heap) }, found("[heap] memory at 0x550000000000: 1 first-touch fault in post_send", "write to every page")},
	{"memory that a fork protected", func(s *stream) {
		s.fork(child)
		s.as(parent)
		s.post(heap).Cause = trace.CauseCopyOnWrite
	}, found("copy-on-write", "a fork write-protected")},
	{"swap", func(s *stream) { s.post(heap).Cause = trace.CauseSwap }, found("swap", "mlock")},
	{"NUMA balancing", func(s *stream) { s.post(heap).Cause = trace.CauseNUMA }, found("numa_balancing")},
	{"a verb's own code", func(s *stream) { s.post(heap).Code = true }, nil},
	{"a registration outside any verb", func(s *stream) { s.fill(s.name(trace.KindMR, at(ring, page)).Range) }, nil},
	{"a ring in set-up", func(s *stream) {
		s.touch(ring)
		s.name(trace.KindSQ, at(ring, page))
		s.touch(ring).Control = true
	}, nil},
}

func coldRing(s *stream, kind trace.Kind, cold uint64) *trace.Buffer {
	b := s.name(kind, at(ring+uint64(s.lastID)*mib, 8*page))
	add(s, &trace.Residency{ID: b.ID, Pages: 8, Resident: 8, Cold: cold})
	return b
}

var coldCases = []ruleCase{
	{"two cold rings", func(s *stream) {
		coldRing(s, trace.KindSQ, 2)
		coldRing(s, trace.KindSQ, 8)
	}, found("note: hns_0 qp 2 sq (created in create) of app 100: 8 of 8 pages", "1 more buffer", "MAP_POPULATE")},
	{"a warm ring", func(s *stream) { coldRing(s, trace.KindSQ, 0) }, nil},
	{"a ring of the kernel's", func(s *stream) { coldRing(s, trace.KindSQ, 8).Backing = trace.BackingMapped }, nil},
	{"a registration", func(s *stream) { coldRing(s, trace.KindMR, 8) }, nil},
	{"a destroyed ring", func(s *stream) { s.release(coldRing(s, trace.KindSQ, 8)) }, nil},
	{"a ring that went with its process", func(s *stream) { coldRing(s, trace.KindSQ, 8); add(s, &trace.Exit{}) }, nil},
	{"a ring that has had its lap", func(s *stream) { s.fill(coldRing(s, trace.KindSQ, 8).Range) }, nil},
}

// foundMark splits a DONTFORK mapping off the pool, as smaps shows it.
func foundMark(s *stream, r trace.Range, name string) {
	add(s, &trace.Map{Range: r, Name: name, Found: true, DontFork: true})
}

func largePageCQ(s *stream, driver string) {
	s.start.Host.PageSize = 4 * page
	add(s, &trace.Device{Name: "hns_0", Driver: driver})
	s.protect(trace.KindCQ, at(heap, page))
}

var spillCases = []ruleCase{
	{"a small block of the heap", func(s *stream) { s.protect(trace.KindMR, at(heap+1000, 96)) },
		found("warning: DONTFORK on hns_0 mr 1 (registered in register) on thread app 100", "4,000 bytes", "posix_memalign")},
	{"aligned but not rounded up", func(s *stream) { s.protect(trace.KindMR, at(heap, page+40)) }, found("4,056 bytes")},
	{"advice after the registration", func(s *stream) {
		s.madvise(s.name(trace.KindMR, at(heap+16, page)).Range, trace.AdviceDontFork)
	}, found("4,096 bytes")},
	{"a block of another arena", func(s *stream) {
		s.mmap(at(ring, 64*mib))
		s.protect(trace.KindMR, at(ring+16, mib))
	}, found("4,096 bytes")},
	{"repeats", func(s *stream) {
		for i := range uint64(3) {
			s.protect(trace.KindMR, at(heap+i*mib+8, 8))
		}
	}, found("(3 times)")},
	{"found in a running process", func(s *stream) {
		foundMark(s, at(heap, page), "[heap]")
		b := s.name(trace.KindMR, at(heap+16, 64))
		b.Found, b.Stack = true, nil
	}, found("registered before the trace")},
	{"erdma's CQ on 16 KiB pages", func(s *stream) { largePageCQ(s, "erdma") }, found("12,288 bytes")},
	{"an announced block that starts inside a page", func(s *stream) {
		s.madvise(at(heap+512, 512), trace.AdviceDontFork)
		s.announce(trace.KindCQ, at(heap+512, 512))
	}, found(`cq "events"`, "3,584 bytes")},
	{"mlx5's CQ on 16 KiB pages", func(s *stream) { largePageCQ(s, "mlx5") }, nil},
	{"no advice", func(s *stream) { s.name(trace.KindMR, at(heap+1000, 96)) }, nil},
	{"whole pages", func(s *stream) { s.protect(trace.KindMR, at(heap, 2*page)) }, nil},
	{"a mapping of its own", func(s *stream) {
		s.mmap(at(ring, page))
		s.protect(trace.KindMR, at(ring, 100))
	}, nil},
	{"a large block from malloc", func(s *stream) {
		s.mmap(at(ring, mib+page))
		s.protect(trace.KindMR, at(ring+16, mib))
	}, nil},
	{"a slice of an advised pool", func(s *stream) {
		s.madvise(at(heap, mib), trace.AdviceDontFork)
		s.name(trace.KindMR, at(heap+1000, 96))
	}, nil},
	{"two rings of one QP in a page", func(s *stream) {
		s.madvise(at(heap, 2*page), trace.AdviceDontFork)
		s.name(trace.KindSQ, at(heap+64, page)).Number = 9
		s.name(trace.KindRQ, at(heap, 64)).Number = 9
	}, nil},
	{"a doorbell record", func(s *stream) { s.protect(trace.KindDoorbell, at(heap+64, 8)) }, nil},
	{"the trial of ibv_fork_init", func(s *stream) {
		s.madvise(at(heap, page), trace.AdviceDontFork)
		s.madvise(at(heap, page), trace.AdviceDoFork)
		s.name(trace.KindMR, at(heap+1000, 96))
	}, nil},
}

func leak(s *stream) trace.Range {
	b := s.protect(trace.KindMR, at(heap, 2*page))
	s.release(b)
	return b.Range
}

var leakCases = []ruleCase{
	{"no DOFORK", func(s *stream) { leak(s) },
		found("warning: 8 KiB at 0x550000000000", "hns_0 mr 1 (registered in register) was released in destroy on thread app 100", "MADV_DOFORK")},
	{"DOFORK on a part, then the exit", func(s *stream) {
		s.madvise(at(leak(s).Start, page), trace.AdviceDoFork)
		s.exit(0)
	}, found("4 KiB")},
	{"an error path", func(s *stream) {
		s.madvise(at(heap, page), trace.AdviceDontFork)
		add(s, &trace.Pin{Range: at(heap, page), Errno: syscall.EFAULT, Stack: in("try")})
	}, found("a registration failed in try")},
	{"found in a running process", func(s *stream) {
		foundMark(s, at(heap, page), "[heap]")
		s.name(trace.KindMR, at(ring, page))
	}, found("since before the trace")},
	{"a whole mapping that was found", func(s *stream) {
		foundMark(s, at(ring+mib, mib), "[anon]")
		s.name(trace.KindMR, at(ring, page))
	}, nil},
	{"a ring that was found, pinned in part", func(s *stream) {
		foundMark(s, at(heap, 2*page), "[heap]")
		s.name(trace.KindSRQ, at(heap, page))
	}, nil},
	{"DOFORK", func(s *stream) { s.madvise(leak(s), trace.AdviceDoFork) }, nil},
	{"unmapped", func(s *stream) { s.munmap(leak(s)) }, nil},
	{"registered again", func(s *stream) { s.name(trace.KindMR, leak(s)) }, nil},
	{"gone with the process", func(s *stream) {
		b := s.protect(trace.KindMR, at(heap, page))
		s.exit(0)
		s.release(b)
	}, nil},
	{"a pool that is still in use", func(s *stream) {
		s.madvise(at(heap, mib), trace.AdviceDontFork)
		s.release(s.name(trace.KindMR, at(heap, page)))
		s.name(trace.KindMR, at(heap+page, page))
	}, nil},
	{"a doorbell page", func(s *stream) { s.release(s.protect(trace.KindDoorbell, at(heap, 8))) }, nil},
}

func forkWith(s *stream, copies trace.Answer, bytes uint64, change func(m *trace.Map, b *trace.Buffer)) *trace.Process {
	s.start.Host.CopyOnFork = copies
	m := s.mmap(at(ring, bytes))
	change(m, s.name(trace.KindMR, m.Range))
	return s.fork(child)
}

func asIs(*trace.Map, *trace.Buffer) {}

var unprotectedCases = []ruleCase{
	{"an old kernel", func(s *stream) { forkWith(s, trace.No, page, asIs) },
		found("error: a fork in spawn on thread app 100 shares 4 KiB", "child 200", "hns_0 mr 1 (registered in register)", "RDMAV_FORK_SAFE")},
	{"copy on fork", func(s *stream) { forkWith(s, trace.Yes, page, asIs) }, nil},
	{"small pages, which the kernel copies", func(s *stream) {
		s.start.Host.CopiesSmallPages = true
		forkWith(s, trace.No, page, asIs)
	}, nil},
	{"hugetlb, which it does not", func(s *stream) {
		s.start.Host.CopiesSmallPages = true
		forkWith(s, trace.No, 2*mib, func(m *trace.Map, _ *trace.Buffer) { m.PageSize = 2 * mib })
	}, found("shares 2 MiB", "RDMAV_HUGEPAGES_SAFE")},
	{"vfork", func(s *stream) { forkWith(s, trace.No, page, asIs).Origin = trace.OriginVfork }, nil},
	{"DONTFORK", func(s *stream) {
		forkWith(s, trace.No, page, func(m *trace.Map, _ *trace.Buffer) { s.madvise(m.Range, trace.AdviceDontFork) })
	}, nil},
}

var stallCases = []ruleCase{
	{"16 MiB", func(s *stream) { forkWith(s, trace.Yes, 16*mib, asIs) },
		found("warning: a fork in spawn on thread app 100 copied 16 MiB", "hns_0 mr 1", "took 40 ms", "posix_spawn")},
	{"a page less, registered twice", func(s *stream) {
		forkWith(s, trace.Yes, 16*mib-page, func(m *trace.Map, _ *trace.Buffer) { s.name(trace.KindMR, m.Range) })
	}, nil},
	{"vfork", func(s *stream) { forkWith(s, trace.Yes, 32*mib, asIs).Origin = trace.OriginVfork }, nil},
	{"shared", func(s *stream) {
		forkWith(s, trace.Yes, 32*mib, func(m *trace.Map, _ *trace.Buffer) { m.Shared = true })
	}, nil},
	{"DONTFORK", func(s *stream) {
		forkWith(s, trace.Yes, 32*mib, func(m *trace.Map, _ *trace.Buffer) { s.madvise(m.Range, trace.AdviceDontFork) })
	}, nil},
	{"on demand", func(s *stream) {
		forkWith(s, trace.Yes, 32*mib, func(_ *trace.Map, b *trace.Buffer) { b.Backing = trace.BackingOnDemand })
	}, nil},
	{"deregistered", func(s *stream) { forkWith(s, trace.Yes, 32*mib, func(_ *trace.Map, b *trace.Buffer) { s.release(b) }) }, nil},
}

func forkBesideBlock(s *stream) {
	s.protect(trace.KindMR, at(heap+1000, 96))
	s.fork(child)
}

var crashCases = []ruleCase{
	{"a neighbour", func(s *stream) {
		forkBesideBlock(s)
		s.segfault(heap + 8)
	}, found("error: child 200 of 100 died of SIGSEGV in peek on thread app 200: 0x550000000008 is beside hns_0 mr 1 (registered in register)", "posix_memalign")},
	{"with a handler, in a grandchild whose forebears have gone", func(s *stream) {
		forkBesideBlock(s)
		s.as(parent)
		s.exit(0)
		s.as(child)
		s.fork(child + 1)
		s.segfault(heap + 1000).Handled = true
	}, found("child 201 of 200 caught SIGSEGV", "is in hns_0 mr 1", "exec at once")},
	{"a leak", func(s *stream) {
		leak(s)
		s.fork(child)
		s.segfault(heap)
	}, found("stayed DONTFORK after hns_0 mr 1", "MADV_DOFORK")},
	{"a device page", func(s *stream) {
		s.mmap(at(ring, page)).DontFork = true
		s.name(trace.KindUAR, at(ring, page)).Backing = trace.BackingMapped
		s.fork(child)
		s.segfault(ring)
	}, found("uar", "the driver keeps")},
	{"advice that mremap moved", func(s *stream) {
		s.madvise(s.mmap(at(ring, page)).Range, trace.AdviceDontFork)
		s.munmap(at(ring, page)).Call = trace.CallMremap
		add(s, &trace.Move{From: at(ring, page), To: s.mmap(at(ring+mib, 2*page)).Range})
		s.fork(child)
		s.segfault(ring + mib + page)
	}, found("holds no buffer and was made DONTFORK in advise")},
	{"advice that failed at a hole and took all the same", func(s *stream) {
		s.mmap(at(ring, page))
		s.madvise(at(ring, 2*page), trace.AdviceDontFork).Errno = syscall.ENOMEM
		s.fork(child)
		s.segfault(ring)
	}, found("holds no buffer")},
	{"a fork before the trace", func(s *stream) {
		s.fork(child).Origin = trace.OriginFound
		s.as(parent)
		foundMark(s, at(ring, page), "[anon]")
		s.name(trace.KindCQ, at(ring, page))
		s.as(child)
		s.segfault(ring)
	}, found("is in hns_0 qp 1 cq")},
	{"many children", func(s *stream) {
		s.protect(trace.KindCQ, at(heap, page))
		for i := range 3 {
			s.as(parent)
			s.fork(child + i)
			s.segfault(heap)
		}
	}, found("(3 times)")},
	{"elsewhere", func(s *stream) {
		forkBesideBlock(s)
		s.segfault(heap + page)
	}, nil},
	{"after an exec", func(s *stream) {
		forkBesideBlock(s)
		add(s, &trace.Exec{})
		s.segfault(heap)
	}, nil},
	{"in the remapped hole", func(s *stream) {
		forkBesideBlock(s)
		s.segfault(s.mmap(at(heap, page)).Start)
	}, nil},
	{"advised after the fork", func(s *stream) {
		s.fork(child)
		s.as(parent)
		s.protect(trace.KindMR, at(heap, page))
		s.as(child)
		s.segfault(heap)
	}, nil},
}

func TestEveryCrashIsListedOnce(t *testing.T) {
	s := newStream()
	s.protect(trace.KindCQ, at(heap, page))
	for i, live := range []func(){
		func() { s.segfault(0x10); s.exit(syscall.SIGSEGV) },
		func() { s.segfault(0x20).Handled = true; s.segfault(0).Stack = in("handler"); s.exit(syscall.SIGSEGV) },
		func() { s.segfault(heap).Handled = true; s.segfault(heap); s.exit(syscall.SIGSEGV) },
		func() { s.exit(6) },
		func() { s.segfault(0x30).Handled = true; s.exit(0) },
		func() { s.exit(9) },
	} {
		s.as(parent)
		s.fork(child + i)
		live()
	}
	got := s.report(t, Options{}).Crashes
	want := []Crash{
		{PID: child, Signal: "SIGSEGV", Address: 0x10, CallSite: "peek", Range: "not an RDMA range"},
		{PID: child + 1, Signal: "SIGSEGV", Address: 0x20, CallSite: "peek", Range: "not an RDMA range"},
		{PID: child + 2, Signal: "SIGSEGV", Address: heap, CallSite: "peek", Handled: true, RDMA: true, Range: "in hns_0 qp 1 cq (created in create), which is DONTFORK"},
		{PID: child + 3, Signal: "SIGABRT", Range: "not an RDMA range"},
	}
	for i := range min(len(got), len(want)) {
		want[i].Time, want[i].Host, want[i].Comm, want[i].Parent = got[i].Time, "node", "app", parent
	}
	equal(t, "crashes", got, want)
}

func dropped(s *stream, kind trace.Kind) *trace.Buffer {
	b := s.name(kind, at(ring+16, 4*page))
	s.munmap(b.Pages(page))
	s.mmap(b.Pages(page))
	return b
}

func advised(s *stream, advice trace.Advice, shared bool) {
	s.mmap(at(ring, page)).Shared = shared
	s.madvise(s.name(trace.KindMR, at(ring, page)).Range, advice)
	s.touch(ring)
}

var staleCases = []ruleCase{
	{"munmap", func(s *stream) { s.fill(dropped(s, trace.KindMR).Range) },
		found("warning: hns_0 mr 1 (registered in register) lost pinned pages to munmap in give_back on thread app 100", "used again in touch", "deregister before")},
	{"DONTNEED", func(s *stream) { advised(s, trace.AdviceDontNeed, false) }, found("MADV_DONTNEED in advise")},
	{"REMOVE on shared memory", func(s *stream) { advised(s, trace.AdviceRemove, true) }, found("MADV_REMOVE")},
	{"populated again", func(s *stream) { add(s, &trace.Populate{Range: dropped(s, trace.KindMR).Range, Faults: 1}) }, found("warning")},
	{"a queue", func(s *stream) { s.touch(dropped(s, trace.KindSQ).Start) }, found("error: hns_0 qp 1 sq", "destroy the queue")},
	{"registered anew", func(s *stream) { s.name(trace.KindMR, dropped(s, trace.KindMR).Range) }, found("note: ", "registered anew as hns_0 mr 2")},
	{"touched, deregistered and registered anew", func(s *stream) {
		b := dropped(s, trace.KindMR)
		s.fill(b.Range)
		s.release(b)
		s.name(trace.KindMR, b.Range)
	}, found("note: ")},
	{"only dropped", func(s *stream) { dropped(s, trace.KindMR) }, nil},
	{"deregistered before it is used", func(s *stream) {
		s.release(dropped(s, trace.KindMR))
		s.touch(ring)
	}, nil},
	{"another page is touched", func(s *stream) {
		s.name(trace.KindMR, at(ring, 2*page))
		s.madvise(at(ring, page), trace.AdviceDontNeed)
		s.touch(ring + page)
	}, nil},
	{"FREE", func(s *stream) { advised(s, trace.AdviceFree, false) }, nil},
	{"DONTNEED on shared memory", func(s *stream) { advised(s, trace.AdviceDontNeed, true) }, nil},
	{"on demand", func(s *stream) {
		dropped(s, trace.KindMR).Backing = trace.BackingOnDemand
		s.touch(ring + 16)
	}, nil},
	{"device memory", func(s *stream) {
		dropped(s, trace.KindMR).Backing = trace.BackingDevice
		s.touch(ring + 16)
	}, nil},
}

func atTheLimit(s *stream, r trace.Range, advice trace.Advice) {
	s.start.Host.MaxMapCount = 1000
	call := s.madvise(r, advice)
	call.Errno, call.MapCount = syscall.ENOMEM, 1000
}

var madviseCases = []ruleCase{
	{"asking for the advice", func(s *stream) { s.madvise(trace.Range{}, trace.AdvicePopulateWrite).Errno = syscall.EINVAL }, nil},
	{"part of a huge page", func(s *stream) {
		s.mmap(at(ring, 4*mib)).PageSize = 2 * mib
		s.madvise(at(ring, page), trace.AdviceDontFork).Errno = syscall.EINVAL
	}, found("warning: MADV_DONTFORK on 4 KiB at 0x7f0000000000 in advise on thread app 100 failed with EINVAL", "2 MiB huge page", "whole huge pages")},
	{"DOFORK on whole huge pages", func(s *stream) {
		s.mmap(at(ring, 4*mib)).PageSize = 2 * mib
		s.madvise(at(ring, 2*mib), trace.AdviceDoFork).Errno = syscall.EINVAL
	}, found("MADV_DOFORK on 2 MiB", "cannot undo MADV_DONTFORK on huge pages", "unmap the huge pages")},
	{"the map count", func(s *stream) {
		call := s.madvise(at(heap+page, page), trace.AdviceDontFork)
		call.Errno, call.MapCount = syscall.EAGAIN, 1000
	}, found("EAGAIN", "1,000 mappings", "vm.max_map_count")},
	{"the map count on Linux 5.10", func(s *stream) { atTheLimit(s, at(heap+page, page), trace.AdviceDontFork) }, found("ENOMEM", "could not be split")},
	{"DOFORK at that count", func(s *stream) { atTheLimit(s, at(heap+page, page), trace.AdviceDoFork) }, found("MADV_DOFORK", "could not be split")},
	{"a hole at that count", func(s *stream) { atTheLimit(s, at(heap-page, 2*page), trace.AdviceDontFork) }, found("not mapped")},
	{"a hole", func(s *stream) { s.madvise(at(heap-page, 2*page), trace.AdviceDontFork).Errno = syscall.ENOMEM }, found("not mapped")},
	{"an odd address", func(s *stream) {
		call := s.madvise(at(heap, page), trace.AdviceDontFork)
		call.Errno, call.Start = syscall.EINVAL, heap+16
	}, found("does not start a page")},
	{"no memory to populate a ring", func(s *stream) {
		s.madvise(s.name(trace.KindSQ, at(heap, page)).Range, trace.AdvicePopulateWrite).Errno = syscall.ENOMEM
	}, found("(hns_0 qp 1 sq)", "not enough memory")},
	{"DOFORK on what is unmapped", func(s *stream) { s.madvise(at(ring, page), trace.AdviceDoFork).Errno = syscall.ENOMEM }, nil},
	{"other advice", func(s *stream) { s.madvise(at(heap, page), trace.AdviceDontNeed).Errno = syscall.EINVAL }, nil},
}

func split(s *stream, ranges, others int) {
	for i := range ranges {
		r := at(heap+uint64(2*i)*page, page)
		s.madvise(r, trace.AdviceDontFork).MapCount = others + 2*(i+1)
		s.name(trace.KindMR, r)
	}
}

var pressureCases = []ruleCase{
	{"past 80%", func(s *stream) { split(s, 450, 0) },
		found("warning: 450 DONTFORK ranges made in advise on thread app 100 for buffers such as hns_0 mr 1 took app 100 to 900 of 1,000", "large pools")},
	{"up to the limit", func(s *stream) {
		split(s, 500, 0)
		add(s, &trace.MapFailure{Call: trace.CallMmap, MapCount: 1000, Stack: in("grow")})
	}, found("mmap in grow has failed")},
	{"found in a running process", func(s *stream) {
		for i := range uint64(410) {
			foundMark(s, at(heap+2*i*page, page), "[heap]")
		}
		add(s, &trace.Usage{MapCount: 850})
	}, found("850 of 1,000")},
	{"at 80%", func(s *stream) { split(s, 400, 0) }, nil},
	{"by other mappings", func(s *stream) { split(s, 3, 900) }, nil},
}

func refused(s *stream, e trace.Pin) {
	e.Range, e.Stack = at(heap, mib), in("register")
	add(s, &e)
}

var pinCases = []ruleCase{
	{"past the limit", func(s *stream) {
		refused(s, trace.Pin{Errno: syscall.ENOMEM, MemlockLimit: 8 * mib, PinnedBytes: 7.5 * mib})
	},
		found("error: a request to pin 1 MiB at 0x550000000000 in register on thread app 100", "limit is 8 MiB", "7.5 MiB is in use", "ulimit -l")},
	{"a limit of 0", func(s *stream) { refused(s, trace.Pin{Errno: syscall.EPERM}) }, found("EPERM")},
	{"no memory within the limit", func(s *stream) {
		refused(s, trace.Pin{Errno: syscall.ENOMEM, MemlockLimit: 8 * mib, PinnedBytes: 7 * mib})
	}, nil},
	{"no limit", func(s *stream) { refused(s, trace.Pin{Errno: syscall.ENOMEM, MemlockLimit: trace.Unlimited}) }, nil},
	{"a bad address", func(s *stream) { refused(s, trace.Pin{Errno: syscall.EFAULT, MemlockLimit: page}) }, nil},
}
