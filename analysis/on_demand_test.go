package analysis

import (
	"syscall"
	"testing"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

func (s *stream) onDemand(r trace.Range) *trace.Buffer {
	b := s.name(trace.KindMR, r)
	b.Backing, b.DeviceWatched = trace.BackingOnDemand, true
	return b
}

func (s *stream) deviceFault(b *trace.Buffer, index uint64) *trace.DeviceFault {
	e := add(s, &trace.DeviceFault{Range: at(b.Start+index*page, 1024), ID: b.ID, Duration: time.Duration(index+1) * time.Millisecond})
	e.TID = 0
	return e
}

func (s *stream) prefetch(b *trace.Buffer) {
	add(s, &trace.DeviceFault{Range: b.Range, ID: b.ID, Duration: time.Second, Prefetch: true})
}

func (s *stream) invalidate(b *trace.Buffer) *trace.Invalidation {
	return add(s, &trace.Invalidation{
		Range: b.Range, ID: b.ID, Cause: trace.InvalidatedByCall, Call: trace.CallMadvise, Advice: trace.AdviceDontNeed, Stack: in("trim"),
	})
}

func init() {
	again := func(change func(*trace.Invalidation)) func(*stream) {
		return func(s *stream) {
			b := s.onDemand(at(ring, mib))
			s.prefetch(b)
			change(s.invalidate(b))
			s.deviceFault(b, 0)
			s.deviceFault(b, 1)
		}
	}
	moreRuleCases[report.RuleDeviceFault] = []ruleCase{
		{"cold pages", func(s *stream) {
			b := s.onDemand(at(ring, mib))
			s.deviceFault(b, 2)
			s.deviceFault(b, 0)
		}, found("warning: hns_0 mr 1 (registered in register): the device faulted on pages that it had not used before", "up to 3 ms (2 faults)", "ibv_advise_mr")},
		{"after DONTNEED", again(func(*trace.Invalidation) {}), found("MADV_DONTNEED in trim had taken", "prefetch them again")},
		{"after a fork", again(func(e *trace.Invalidation) { e.Cause = trace.InvalidatedByFork }), found("fork in trim had taken", "MADV_DONTFORK")},
		{"after compaction", again(func(e *trace.Invalidation) { e.Cause, e.Task, e.Stack = trace.InvalidatedByTask, "kcompactd0", nil }), found("kcompactd0 had taken")},
		{"beside the pages that were taken", again(func(e *trace.Invalidation) { e.Start += 2 * page }), found("had not used before")},
		{"refused", func(s *stream) { s.deviceFault(s.onDemand(at(ring, mib)), 0).Errno = syscall.EFAULT }, found("refused 1 KiB at 0x7f0000000000 with EFAULT", "keep the range mapped")},
		{"a registration that is not known", func(s *stream) { s.deviceFault(&trace.Buffer{Range: at(ring, mib)}, 0) }, found("on-demand memory at 0x7f0000000000")},
		{"prefetch", func(s *stream) { s.prefetch(s.onDemand(at(ring, mib))) }, nil},
		{"an invalidation alone", func(s *stream) { s.invalidate(s.onDemand(at(ring, mib))) }, nil},
	}
}

func TestOnDemandCountsSurviveFolding(t *testing.T) {
	const registrations = limits.EndedBuffers + 10
	s := newStream()
	for range registrations {
		b := s.onDemand(at(ring, mib))
		s.deviceFault(b, 0)
		s.invalidate(b)
		s.deviceFault(b, 1).Errno = syscall.EFAULT
		s.prefetch(b)
		s.release(b)
	}
	r := s.report(t, Options{})
	var sums []Buffer
	for i := range r.Buffers {
		sums = report.Fold(sums, &r.Buffers[i])
	}
	equal(t, "an entry is folded", r.Buffers[0].Folded, 10)
	equal(t, "counts", [2]uint64{sums[0].DeviceFaults, sums[0].Invalidations}, [2]uint64{2 * registrations, registrations})
	equal(t, "detail", sums[0].OnDemand, &report.OnDemand{
		Stall: 3 * registrations * time.Millisecond, WorstStall: 2 * time.Millisecond, Failed: registrations, Prefetches: registrations,
		InvalidatedBy: []report.Invalidator{{By: "MADV_DONTNEED", CallSite: "trim", Count: registrations}},
	})
}

func TestUnwatchedOnDemandMemoryStaysABlindSpot(t *testing.T) {
	for _, watched := range [][]bool{{true, true}, {true, false}, {false, true}} {
		s := newStream()
		s.name(trace.KindMR, at(heap, page))
		for _, is := range watched {
			s.onDemand(at(ring, mib)).DeviceWatched = is
		}
		whole, folded := s.report(t, Options{}), s.report(t, Options{})
		folded.Buffers = nil
		for i := range whole.Buffers {
			folded.Buffers = report.Fold(folded.Buffers, &whole.Buffers[i])
		}
		for _, r := range []*Report{whole, folded} {
			equal(t, "blind", r.BlindSpot() != "", !watched[0] || !watched[1])
		}
	}
}
