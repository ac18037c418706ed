package analysis

import (
	"testing"

	"qtrace/trace"
)

// checkedMR registers four pages whose frames the tracer knows.
func checkedMR(s *stream) *trace.Buffer {
	b := s.name(trace.KindMR, at(ring, 4*page))
	b.Checked = true
	return b
}

func replaced(s *stream, r trace.Range) *trace.PinCheck {
	return add(s, &trace.PinCheck{Range: r, Replaced: true, Stack: in("refill")})
}

// through returns a stack whose innermost frame is in a library.
func through(library string) *trace.Stack {
	return &trace.Stack{Frames: []trace.Frame{{File: "/usr/lib/" + library}, {Function: "main"}}, Site: 1}
}

func TestStalePinGoesByPages(t *testing.T) {
	all := at(ring, 4*page)
	foundMR := func(s *stream) *trace.Buffer {
		b := s.name(trace.KindMR, all)
		b.Found, b.Stack = true, nil
		return b
	}
	for _, c := range []ruleCase{
		{"replaced with no call", func(s *stream) { replaced(s, checkedMR(s).Range) }, found("warning: ", "hole punch", "used again in refill", "truncates the file")},
		{"filled by the kernel", func(s *stream) {
			s.madvise(checkedMR(s).Range, trace.AdviceDontNeed)
			replaced(s, all).Stack = nil
		}, found("warning: ", "MADV_DONTNEED in advise", "has other pages now")},
		{"a guard region", func(s *stream) {
			s.madvise(checkedMR(s).Range, trace.AdviceGuardInstall)
			replaced(s, all)
		}, found("MADV_GUARD_INSTALL")},
		{"a small part is registered anew", func(s *stream) {
			s.munmap(checkedMR(s).Range)
			replaced(s, all)
			s.name(trace.KindMR, at(ring+page, 64))
		}, found("warning: ", "only 4 KiB was registered anew")},
		{"all that was used is registered anew, in two parts", func(s *stream) {
			s.munmap(checkedMR(s).Range)
			replaced(s, at(ring, 2*page))
			s.name(trace.KindMR, at(ring, 64))
			s.name(trace.KindMR, at(ring+page, 64))
		}, found("note: ", "registered anew as hns_0 mr 2")},
		{"the rest is used after a part was registered anew", func(s *stream) {
			s.munmap(checkedMR(s).Range)
			s.name(trace.KindMR, at(ring, 64))
			replaced(s, at(ring+page, page))
		}, found("warning: ")},
		{"a file is mapped there", func(s *stream) {
			s.munmap(checkedMR(s).Range)
			s.mmap(all).Name = "/data/next"
		}, found("note: ", "nothing shows whether")},
		{"the same file is mapped there", func(s *stream) {
			s.munmap(checkedMR(s).Range)
			s.mmap(all).Name = "/data/same"
			add(s, &trace.PinCheck{Range: all})
			s.fill(all)
		}, nil},
		{"a touch that brings no other page", func(s *stream) {
			s.munmap(checkedMR(s).Range)
			s.fill(all)
		}, nil},
		{"replaced after it is deregistered", func(s *stream) {
			s.release(checkedMR(s))
			replaced(s, all)
		}, nil},
		{"the cache's hook sees it", func(s *stream) {
			checkedMR(s).Stack = through("libucs.so.0")
			s.munmap(all).Stack = through("libucm.so.0")
			replaced(s, all)
		}, nil},
		{"the hook sees what is not the cache's", func(s *stream) {
			s.munmap(checkedMR(s).Range).Stack = through("libucm.so.0")
			replaced(s, all)
		}, found("warning: ")},
		{"a call goes round the hook", func(s *stream) {
			checkedMR(s).Stack = through("libucs.so.0")
			s.munmap(all)
			replaced(s, all)
		}, found("warning: ")},
		{"stale before the trace", func(s *stream) { add(s, &trace.PinCheck{Range: all, ID: foundMR(s).ID, Replaced: true}) }, found("warning: ", "before the trace, or")},
		{"stale before the trace, beside a cache", func(s *stream) {
			s.mmap(at(heap, page)).Name = "/usr/lib/libucm.so.0"
			add(s, &trace.PinCheck{Range: all, ID: foundMR(s).ID, Replaced: true})
		}, found("note: ", "cache may know")},
		{"stale and registered anew before the trace", func(s *stream) {
			old := foundMR(s)
			foundMR(s)
			add(s, &trace.PinCheck{Range: all, ID: old.ID, Replaced: true})
		}, found("note: ", "registered anew")},
		{"two that are stale do not excuse each other", func(s *stream) {
			old, later := foundMR(s), foundMR(s)
			add(s, &trace.PinCheck{Range: all, ID: later.ID, Replaced: true})
			add(s, &trace.PinCheck{Range: all, ID: old.ID, Replaced: true})
		}, found("warning: ", "(2 times)")},
		{"more stale ranges than are listed", func(s *stream) {
			const ranges = 5000
			s.name(trace.KindMR, at(ring, 2*ranges*page)).Checked = true
			for i := range uint64(ranges) {
				replaced(s, at(ring+2*i*page, page))
			}
			s.name(trace.KindMR, at(ring, 2*(ranges-1)*page))
		}, found("warning: ")},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newStream()
			c.write(s)
			alive := findingsOf(s.report(t, Options{}), RuleStalePin)
			s.exit(0)
			got := findingsOf(s.report(t, Options{}), RuleStalePin)
			equal(t, "findings before and after the exit", alive, got)
			if len(got) != min(1, len(c.want)) {
				t.Fatalf("findings: %+v", got)
			}
			for _, f := range got {
				contains(t, f.Severity.String()+": "+f.Message+"; fix: "+f.Fix, c.want...)
			}
		})
	}
}
