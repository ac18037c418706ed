package analysis

import (
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

func peakOf(r *Report) uint64 {
	var buffers []*Buffer
	for i := range r.Buffers {
		buffers = append(buffers, &r.Buffers[i])
	}
	return report.PeakBytes(buffers)
}

func TestABufferThatIsRegisteredAgainCountsOnce(t *testing.T) {
	for _, times := range []int{300, limits.EndedBuffers + 300} {
		s := newStream()
		for range times {
			s.release(s.name(trace.KindMR, at(ring, 4*mib)))
		}
		r := s.report(t, Options{})
		total := Compare(r, reread(t, encode(t, r))).Total.After
		equal(t, "peak, resident, ever", []uint64{total.PeakBytes, total.ResidentBytes, total.Bytes}, []uint64{4 * mib, 4 * mib, uint64(times) * 4 * mib})
		// The rank at which the merge starts to fold has a listed and a folded part.
		if got := peakOf(report.Merge(r, r, r, r, r)); got != 5*4*mib && got != 6*4*mib {
			t.Errorf("five ranks come to %d bytes", got)
		}
		equal(t, "three ranks", peakOf(report.Merge(report.Merge(r, r), r)), uint64(3*4*mib))
		if times == 300 {
			for i := range r.Buffers {
				r.Buffers[i].Began, r.Buffers[i].Ended = 0, 0
			}
			equal(t, "in a report without lifetimes", peakOf(r), uint64(4*mib))
		}
	}
}

func TestPeakBytesAgreesWithARunningSum(t *testing.T) {
	for _, atOnce := range []int{1, 7, 100} {
		random, s := rand.New(rand.NewPCG(1, uint64(atOnce))), newStream()
		var live []*trace.Buffer
		var now, peak uint64
		for i := range uint64(2000) {
			if len(live) == atOnce {
				victim := random.IntN(atOnce)
				now -= live[victim].Bytes()
				s.release(live[victim])
				live = slices.Delete(live, victim, victim+1)
			}
			live = append(live, s.name(trace.KindMR, at(ring+i*mib, page<<random.IntN(8))))
			now += live[len(live)-1].Bytes()
			peak = max(peak, now)
		}
		for _, b := range live {
			s.release(b)
		}
		equal(t, "listed", peakOf(s.report(t, Options{})), peak)
		for range limits.EndedBuffers {
			s.release(s.name(trace.KindCQ, at(heap, page)))
		}
		folded := s.report(t, Options{}).Buffers[0]
		equal(t, "folded", []uint64{folded.Folded, folded.PeakBytes}, []uint64{2000, peak})
	}
}

func TestADeregisteredBufferIsNotPinned(t *testing.T) {
	s := newStream()
	s.announce(trace.KindMR, at(ring, page))
	registered := s.name(trace.KindMR, at(ring, page))
	equal(t, "registered", s.report(t, Options{}).Buffers[0].PinnedBytes(), uint64(page))
	s.release(registered)
	b := reread(t, encode(t, s.report(t, Options{}))).Buffers[0]
	equal(t, "live, once pinned, pinned now", []bool{b.Live, b.Pinned, b.PinnedBytes() > 0}, []bool{true, true, false})
	s.name(trace.KindMR, at(ring, page))
	equal(t, "registered again", s.report(t, Options{}).Buffers[0].PinnedBytes(), uint64(page))
}

func TestCompareShowsPeakMemoryAndBuffersThatDropOut(t *testing.T) {
	run := func(arrays int, peak uint64) *Report {
		s := healthy()
		for i := range uint64(arrays) {
			s.name(trace.KindWRID, at(heap+i*page, page))
		}
		s.fork(child)
		add(s, &trace.Exit{PeakBytes: 900 * mib})
		s.as(parent)
		add(s, &trace.Exit{PeakBytes: peak})
		return s.report(t, Options{})
	}
	c := Compare(run(2, 5*mib), run(0, 8*mib))
	equal(t, "peak memory", c.PeakMemory, Change{Before: 5 * mib, After: 8 * mib})
	equal(t, "buffers differ", []bool{c.BuffersDiffer, Compare(c.Before, c.Before).BuffersDiffer}, []bool{true, false})
	contains(t, strings.Join(c.Warnings, "\n"), "AFTER names fewer buffers (2 × wrid, then 0)")
}

func TestCrashesAreCountedPastTheList(t *testing.T) {
	s := newStream()
	for i := range 1500 {
		s.as(parent)
		s.fork(1000 + i)
		add(s, &trace.Exit{Signal: syscall.SIGSEGV})
	}
	r := s.report(t, Options{})
	equal(t, "listed, counted, merged", []uint64{uint64(len(r.Crashes)), r.CrashTotal(), report.Merge(r, reread(t, encode(t, r))).CrashTotal()},
		[]uint64{limits.Crashes, 1500, 3000})
	contains(t, r.Failure, "1,499 more processes")
}

// provided starts a trace of one provider, with a QP that has these rings.
func provided(driver, release string, rings ...trace.Kind) *stream {
	s := newStream()
	s.mmap(at(ring-mib, page)).Name = "/usr/lib/libibverbs.so.1" + release
	add(s, &trace.Device{Name: "hns_0", Driver: driver})
	for i, kind := range rings {
		s.name(kind, at(ring+uint64(i)*mib, page)).Number = 7
	}
	return s
}

func (s *stream) infer(address uint64) {
	b := s.name(trace.KindWRID, at(address, page))
	b.Number, b.Source, b.Backing = 7, trace.SourceInferred, trace.BackingPlain
}

func TestTheArraysOfAQPHaveTheirOwnNames(t *testing.T) {
	both := []trace.Kind{trace.KindSQ, trace.KindRQ}
	for _, test := range []struct {
		driver string
		rings  []trace.Kind
		want   []string
	}{
		{"hns", both, []string{"send wrid", "recv wrid", "recv-inline wrid", "recv-inline-sge wrid"}},
		{"erdma", both, []string{"send wrid", "recv wrid"}},
		{"mlx5", both, []string{"send wrid", "send-head wrid", "send-data wrid", "recv wrid"}},
		{"mlx5", both[1:], []string{"recv wrid"}},
		{"mthca", both, []string{"wrid"}},
	} {
		s := provided(test.driver, "", test.rings...)
		for i := range uint64(len(test.want)) {
			s.infer(heap + i*page)
		}
		var names []string
		for _, b := range s.report(t, Options{}).Buffers[len(test.rings):] {
			names = append(names, strings.TrimPrefix(b.String(), "hns_0 qp 7 "))
		}
		equal(t, test.driver, names, test.want)
	}
}

func TestFixesFitTheProvider(t *testing.T) {
	for _, test := range []struct {
		driver, release string
		ring, wrid      report.Remedy
	}{
		{"hns", ".16.63.1", "upgrade-provider", "touch-wrid"},
		{"hns", ".17.64.0", "populate-before-pin", "keep-wrid-memset"},
		{"hns", "", "populate-before-pin", "touch-wrid"},
		{"erdma", ".17.64.0", "populate-before-pin", "touch-wrid"},
		{"mlx5", ".14.44.0", "populate-before-pin", "touch-wrid"},
	} {
		s := provided(test.driver, test.release, trace.KindSQ)
		s.infer(heap)
		s.post(ring).Cause = trace.CauseWriteProtect
		s.post(heap)
		found := s.report(t, Options{}).Findings
		what, fixes := test.driver+test.release, found[0].Fix+found[1].Fix
		equal(t, what, []report.Remedy{found[0].Remedy, found[1].Remedy}, []report.Remedy{test.ring, test.wrid})
		equal(t, what+" is told of -fno-builtin-malloc", strings.Contains(fixes, "-fno-builtin"), test.wrid == "keep-wrid-memset")
		if test.driver != "hns" && strings.Contains(fixes, "hns") {
			t.Errorf("%s is told of hns: %s", what, fixes)
		}
		contains(t, found[0].Fix, "memlock limit")
	}
}
