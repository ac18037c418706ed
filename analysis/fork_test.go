package analysis

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

func init() {
	for rule, cases := range map[string][]ruleCase{
		RuleDontForkSpill: recordSpillCases, RuleChildCrash: mremapCrashCases, RuleDontForkLeak: slices.Concat(shortDoForkCases, doubtCases),
		RuleForkStall: wipeCases(trace.Yes), RuleForkUnprotected: wipeCases(trace.No), RuleMadviseFailed: forkAdviceFailureCases,
	} {
		moreRuleCases[rule] = append(moreRuleCases[rule], cases...)
	}
}

func pagesAt(first, count uint64) trace.Range { return at(ring+first*page, count*page) }

// moveFixed writes the events of an mremap with MREMAP_FIXED.
func (s *stream) moveFixed(from, to trace.Range, kept bool) {
	s.munmap(from).Call = trace.CallMremap
	if kept {
		s.mmap(from)
	}
	s.munmap(to).Call = trace.CallMremap
	add(s, &trace.Move{From: from, To: s.mmap(to).Range, Kept: kept})
}

func (s *stream) mapAdvised(r trace.Range, advice trace.Advice) *trace.Advise {
	return s.madvise(s.mmap(r).Range, advice)
}

func byVerbs(e *trace.Advise) {
	e.Stack = &trace.Stack{Frames: []trace.Frame{{Function: "madvise"}, {File: "/lib/libibverbs.so.1.14.44.0"}, {Function: "advise"}}, Site: 2}
}

func childTouches(s *stream, r trace.Range) {
	s.fork(child)
	s.segfault(r.Start)
}

var mremapCrashCases = []ruleCase{
	{"grown in place", func(s *stream) {
		s.protect(trace.KindMR, s.mmap(pagesAt(0, 2)).Range)
		s.mmap(pagesAt(2, 2)).Extends = true
		childTouches(s, pagesAt(3, 1))
	}, found("in memory that mremap added to hns_0 mr 1", "before mremap or realloc")},
	{"a new mapping beside it", func(s *stream) {
		s.protect(trace.KindMR, s.mmap(pagesAt(0, 2)).Range)
		childTouches(s, s.mmap(pagesAt(2, 2)).Range)
	}, nil},
	{"grown after a page without the advice", func(s *stream) {
		s.mmap(pagesAt(0, 2))
		s.protect(trace.KindMR, pagesAt(0, 1))
		s.mmap(pagesAt(2, 2)).Extends = true
		childTouches(s, pagesAt(3, 1))
	}, nil},
	{"moved to a fixed address and grown", func(s *stream) {
		s.mapAdvised(pagesAt(0, 2), trace.AdviceDontFork)
		s.moveFixed(pagesAt(0, 2), pagesAt(10, 4), false)
		childTouches(s, pagesAt(13, 1))
	}, found("mremap added to 8 KiB at 0x7f000000a000")},
	{"moved over it", func(s *stream) {
		s.mapAdvised(pagesAt(10, 2), trace.AdviceDontFork)
		s.moveFixed(s.mmap(pagesAt(0, 2)).Range, pagesAt(10, 2), false)
		childTouches(s, pagesAt(10, 1))
	}, nil},
	{"left behind by MREMAP_DONTUNMAP", func(s *stream) {
		s.mapAdvised(pagesAt(0, 2), trace.AdviceDontFork)
		s.moveFixed(pagesAt(0, 2), pagesAt(10, 2), true)
		childTouches(s, pagesAt(1, 1))
	}, found("was made DONTFORK in advise")},
	{"before the huge page that refused the advice", func(s *stream) {
		s.mmap(at(ring, 2*mib))
		s.mmap(at(ring+2*mib, 2*mib)).PageSize = 2 * mib
		s.madvise(at(ring, 3*mib), trace.AdviceDontFork).Errno = syscall.EINVAL
		childTouches(s, pagesAt(0, 1))
	}, found("was made DONTFORK in advise")},
}

func queueWithRecord(s *stream, driver string) {
	add(s, &trace.Device{Name: "hns_0", Driver: driver})
	s.madvise(at(heap, 3*page), trace.AdviceDontFork)
	s.name(trace.KindSQ, at(heap, 2*page))
	s.name(trace.KindDoorbell, at(heap+2*page, 64)).Number = 1
}

var recordSpillCases = []ruleCase{
	{"irdma's shadow area", func(s *stream) { queueWithRecord(s, "irdma") }, found("4,032 bytes")},
	{"the same on mlx5", func(s *stream) { queueWithRecord(s, "mlx5") }, nil},
}

// undo advises eight pages, and undoes that for each of the parts.
func undo(s *stream, parts ...trace.Range) *trace.Advise {
	e := s.mapAdvised(pagesAt(0, 8), trace.AdviceDontFork)
	for _, part := range parts {
		s.madvise(part, trace.AdviceDoFork)
	}
	return e
}

var shortDoForkCases = []ruleCase{
	{"a short DOFORK", func(s *stream) { undo(s, pagesAt(0, 2)) },
		found("24 KiB at 0x7f0000002000 stayed DONTFORK after a DOFORK of 8 KiB in advise", "short of the DONTFORK of 32 KiB", "over the same range")},
	{"a short DOFORK, again and again", func(s *stream) {
		undo(s, pagesAt(0, 7))
		s.madvise(pagesAt(0, 8), trace.AdviceDontFork)
		s.madvise(pagesAt(0, 7), trace.AdviceDoFork)
	}, found("4 KiB at")},
	{"a short DOFORK, and a buffer where it did reach", func(s *stream) {
		undo(s, pagesAt(0, 2))
		s.name(trace.KindMR, pagesAt(0, 1))
	}, found("24 KiB")},
	{"a short DOFORK through libibverbs", func(s *stream) { byVerbs(undo(s, pagesAt(0, 2))) }, found("24 KiB", "declare int ibv_dofork_range")},
	{"a DOFORK that starts late in the heap", func(s *stream) {
		s.madvise(at(heap, 2*page), trace.AdviceDontFork)
		s.madvise(at(heap+page, page), trace.AdviceDoFork)
	}, found("4 KiB at 0x550000000000")},
	{"the old length after it has grown", func(s *stream) {
		undo(s)
		s.mmap(pagesAt(8, 4)).Extends = true
		s.madvise(pagesAt(0, 8), trace.AdviceDoFork)
	}, found("16 KiB", "mremap had grown to 48 KiB")},
	{"a leak that mremap moves", func(s *stream) {
		undo(s, pagesAt(0, 2))
		s.moveFixed(pagesAt(2, 6), pagesAt(32, 6), false)
	}, found("24 KiB at 0x7f0000020000")},
	{"a registration that mremap moved", func(s *stream) {
		b := s.protect(trace.KindMR, s.mmap(pagesAt(0, 2)).Range)
		s.moveFixed(pagesAt(0, 2), pagesAt(16, 4), false)
		s.release(b)
		s.madvise(b.Range, trace.AdviceDoFork).Errno = syscall.ENOMEM
	}, found("16 KiB at 0x7f0000010000", "hns_0 mr 1")},
	{"a registration that mremap moved, undone where it is now", func(s *stream) {
		b := s.protect(trace.KindMR, s.mmap(pagesAt(0, 2)).Range)
		s.moveFixed(pagesAt(0, 2), pagesAt(16, 4), false)
		s.release(b)
		s.madvise(pagesAt(16, 4), trace.AdviceDoFork)
	}, nil},
	{"kept on purpose", func(s *stream) { undo(s) }, nil},
	{"undone in halves", func(s *stream) { undo(s, pagesAt(0, 4), pagesAt(4, 4)) }, nil},
	{"a pool that is opened piece by piece", func(s *stream) { undo(s, pagesAt(0, 1), pagesAt(1, 1)) }, nil},
	{"a pool that is opened in the middle", func(s *stream) { undo(s, pagesAt(2, 2)) }, nil},
	{"a pool that is opened at its end", func(s *stream) { undo(s, pagesAt(6, 2)) }, nil},
	{"a short DOFORK, and then munmap", func(s *stream) { s.munmap(undo(s, pagesAt(0, 2)).Range) }, nil},
	{"the rest holds a buffer", func(s *stream) {
		undo(s, pagesAt(0, 2))
		s.name(trace.KindMR, pagesAt(4, 1))
	}, nil},
	{"the rest was advised before", func(s *stream) {
		s.mmap(pagesAt(0, 8))
		s.madvise(pagesAt(4, 4), trace.AdviceDontFork)
		s.madvise(pagesAt(0, 8), trace.AdviceDontFork)
		s.madvise(pagesAt(0, 4), trace.AdviceDoFork)
	}, nil},
	{"counted: a shared page", func(s *stream) { byVerbs(undo(s, pagesAt(0, 7))) }, nil},
	{"counted: a range inside", func(s *stream) { byVerbs(undo(s, pagesAt(0, 2), pagesAt(4, 4))) }, nil},
	{"counted: a range that overlaps", func(s *stream) {
		byVerbs(undo(s))
		byVerbs(s.mapAdvised(pagesAt(8, 4), trace.AdviceDontFork))
		s.madvise(pagesAt(0, 4), trace.AdviceDoFork)
	}, nil},
}

// findLeaker writes the events of a running process with a leak in its heap, and these notices among them.
func findLeaker(s *stream, pid int, notices ...string) {
	s.as(pid)
	add(s, &trace.Process{Comm: "app", Origin: trace.OriginFound})
	foundMark(s, at(heap, page), "[heap]")
	for _, text := range notices {
		add(s, &trace.Notice{Text: text, Incomplete: true})
	}
	add(s, &trace.Usage{ForkSafe: true})
}

func lose(s *stream, pid int, faults, calls uint64) {
	add(s, &trace.Loss{Faults: faults, Others: calls, Reason: "the ring was full"}).PID = pid
}

var doubtCases = []ruleCase{
	{"notices of other things", func(s *stream) {
		add(s, &trace.Notice{Text: "process 7 is a 32-bit program", Incomplete: true}).PID = 0
		findLeaker(s, child)
		add(s, &trace.Notice{Text: "a process ended before it could be traced", Incomplete: true}).PID = 0
		add(s, &trace.Usage{ForkSafe: true})
	}, found("a child that touches it dies; fix")},
	{"losses that cannot have undone it", func(s *stream) {
		lose(s, 0, 0, 1)
		findLeaker(s, child)
		lose(s, 0, 5, 0)
		lose(s, parent, 0, 1)
	}, found("a child that touches it dies; fix")},
	{"calls lost since it was found", func(s *stream) {
		findLeaker(s, child)
		lose(s, 0, 0, 1)
	}, found("one of them may have undone the advice")},
	{"its own calls lost since the release", func(s *stream) {
		leak(s)
		lose(s, parent, 0, 1)
	}, found("one of them may have undone the advice")},
	{"its buffers could not be read", func(s *stream) { findLeaker(s, child, "no BTF") }, nil},
}

func TestDoubtOnALeakIsShownAndStaysWithItsProcess(t *testing.T) {
	for _, named := range []bool{true, false} {
		s := newStream()
		findLeaker(s, child, "no BTF")
		findLeaker(s, child+1)
		leaks, unjudged := []int{child + 1}, []string{"app 200"}
		if !named {
			// An older qtrace gave the notice once, for all processes.
			s.events[slices.IndexFunc(s.events, func(e trace.Event) bool { _, ok := e.(*trace.Notice); return ok })].Head().PID = 0
			leaks, unjudged = nil, []string{"app 200", "app 201"}
		}
		s.now += time.Second
		r := s.report(t, Options{})
		var pids []int
		for _, f := range findingsOf(r, RuleDontForkLeak) {
			pids = append(pids, f.PID)
		}
		equal(t, "processes with a leak", pids, leaks)
		equal(t, "warnings", len(r.Warnings), len(unjudged))
		contains(t, strings.Join(r.Warnings, "\n"), append(unjudged, "dontfork-leak cannot judge")...)
	}
}

func wipeCases(copies trace.Answer) []ruleCase {
	all, half, elsewhere := at(ring, 32*mib), at(ring, 16*mib), at(ring+64*mib, 16*mib)
	forkAfter := func(advise func(s *stream)) func(*stream) {
		return func(s *stream) {
			s.start.Host.CopyOnFork = copies
			advise(s)
			s.name(trace.KindMR, all)
			s.fork(child + 1)
		}
	}
	return []ruleCase{
		{"wiped", forkAfter(func(s *stream) { s.mapAdvised(all, trace.AdviceWipeOnFork) }), nil},
		{"found wiped", forkAfter(func(s *stream) { add(s, &trace.Map{Range: all, Found: true, WipeOnFork: true}) }), nil},
		{"wiped, then grown", forkAfter(func(s *stream) {
			s.mapAdvised(pagesAt(0, 1), trace.AdviceWipeOnFork)
			s.mmap(at(ring+page, 32*mib-page)).Extends = true
		}), nil},
		{"wiped, then moved", forkAfter(func(s *stream) {
			s.mapAdvised(elsewhere, trace.AdviceWipeOnFork)
			s.moveFixed(elsewhere, all, false)
		}), nil},
		{"wiped in the parent", forkAfter(func(s *stream) {
			s.mapAdvised(all, trace.AdviceWipeOnFork)
			s.fork(child)
		}), nil},
		{"wiped up to a file, which refused", forkAfter(func(s *stream) {
			s.mmap(all)
			s.mmap(at(all.End, page)).Name = "/data"
			s.madvise(at(ring, 32*mib+page), trace.AdviceWipeOnFork).Errno = syscall.EINVAL
		}), nil},
		{"half wiped, and DONTFORK within that", forkAfter(func(s *stream) {
			s.mmap(all)
			s.madvise(half, trace.AdviceWipeOnFork)
			s.madvise(at(ring+mib, mib), trace.AdviceDontFork)
		}), found("16 MiB of pinned pages")},
		{"kept again", forkAfter(func(s *stream) {
			s.mapAdvised(all, trace.AdviceWipeOnFork)
			s.madvise(half, trace.AdviceKeepOnFork)
		}), found("16 MiB of pinned pages")},
		{"wiped, then mapped anew", forkAfter(func(s *stream) {
			s.munmap(s.mapAdvised(all, trace.AdviceWipeOnFork).Range)
			s.mmap(all)
		}), found("32 MiB of pinned pages")},
	}
}

var forkAdviceFailureCases = []ruleCase{
	{"a huge page of a segment, through libibverbs", func(s *stream) {
		add(s, &trace.Map{Range: at(ring, 2*mib), Name: "/SYSV", Shared: true, PageSize: 2 * mib})
		e := s.madvise(pagesAt(0, 1), trace.AdviceDontFork)
		e.Errno = syscall.EINVAL
		byVerbs(e)
	}, found("cuts a 2 MiB huge page", "RDMAV_HUGEPAGES_SAFE=1")},
	{"populating what the fork left out", func(s *stream) {
		s.mapAdvised(pagesAt(0, 1), trace.AdviceDontFork)
		s.fork(child)
		s.madvise(pagesAt(0, 1), trace.AdvicePopulateWrite).Errno = syscall.ENOMEM
	}, found("part of the range is not mapped")},
}

func TestFixesAboutForkFitTheProgram(t *testing.T) {
	const old, recent = "/lib/libibverbs.so.1.14.44.0", "/lib/libibverbs.so.1.14.51.0"
	for _, c := range []struct {
		copies         trace.Answer
		forkSafe       bool
		files          []string
		fork, mapCount report.Remedy
	}{
		{trace.Yes, false, []string{old}, "set-fork-safe", "upgrade-rdma-core"},
		{trace.Yes, true, []string{old}, "spawn-children", "unset-fork-safe"},
		{trace.Yes, true, []string{old, "/lib/libnccl.so.2"}, "spawn-children", "upgrade-rdma-core"},
		{trace.Yes, false, []string{recent}, "spawn-children", "register-pools"},
		{trace.Yes, false, []string{"/lib/libibverbs.so.1"}, "spawn-children", "register-pools"},
		{trace.Yes, false, []string{recent, "/usr/bin/python3.11"}, "python-start-method", "register-pools"},
		{trace.Yes, false, []string{recent, "/opt/python3/bin/server"}, "spawn-children", "register-pools"},
		{trace.No, false, []string{recent}, "set-fork-safe", "register-pools"},
		{trace.No, true, []string{old}, "spawn-children", "register-pools"},
	} {
		s := newStream()
		for i, file := range c.files {
			s.mmap(at(ring-mib+uint64(i)*page, page)).Name = file
		}
		add(s, &trace.Usage{ForkSafe: c.forkSafe})
		s.fork(child + 1) // which inherits all that
		for i := range uint64(30) {
			e := s.madvise(at(heap+2*i*page, page), trace.AdviceDontFork)
			e.MapCount = 900
			byVerbs(e)
		}
		forkWith(s, c.copies, 16*mib, asIs)
		r := s.report(t, Options{})
		var got []report.Remedy
		for _, f := range slices.Concat(findingsOf(r, RuleForkStall), findingsOf(r, RuleForkUnprotected), findingsOf(r, RuleVMAPressure)) {
			got = append(got, f.Remedy)
		}
		equal(t, strings.Join(c.files, " "), got, []report.Remedy{c.fork, c.mapCount})
	}
}
