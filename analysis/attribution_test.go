package analysis

import (
	"math"
	"syscall"
	"testing"
	"time"

	"qtrace/trace"
)

func TestAttribution(t *testing.T) {
	for name, test := range map[string]struct {
		write func(s *stream)
		want  []PhaseCounts
		other uint64
	}{
		"filled, named, used, released": {func(s *stream) {
			s.fill(at(ring, 3*page))
			b := s.name(trace.KindSQ, at(ring, 2*page))
			s.touch(ring)
			s.touch(ring).Control = true
			s.release(b)
			s.touch(ring)
		}, []PhaseCounts{{Setup: 3, Datapath: 1}}, 2},
		"the narrowest wins": {func(s *stream) {
			s.name(trace.KindSQ, at(ring+page, page))
			s.name(trace.KindMR, at(ring, 4*page))
			s.name(trace.KindDoorbell, at(ring+page+8, 4))
			s.fill(at(ring, 4*page))
			s.touch(ring + page + 8)
		}, []PhaseCounts{{Datapath: 1}, {Datapath: 3}, {Datapath: 1}}, 0},
		"a queue wins a tie with a registration": {func(s *stream) {
			s.announce(trace.KindSQ, at(ring, page))
			s.name(trace.KindDEVX, at(ring, page))
			s.touch(ring)
		}, []PhaseCounts{{Datapath: 1}, {}}, 0},
		"an address is used again": {func(s *stream) {
			first := s.name(trace.KindSQ, at(ring, page))
			s.post(ring)
			s.release(first)
			s.munmap(first.Range)
			s.touch(ring)
			s.name(trace.KindCQ, at(ring, page))
		}, []PhaseCounts{{Datapath: 1}, {Setup: 1}}, 0},
		"faults before an unmap or a DONTNEED are of no later buffer": {func(s *stream) {
			s.fill(at(ring, 3*page))
			s.munmap(at(ring, page))
			s.madvise(at(ring+page, page), trace.AdviceDontNeed)
			s.name(trace.KindSQ, at(ring, 3*page))
		}, []PhaseCounts{{Setup: 1}}, 2},
		"nor those of another program or process": {func(s *stream) {
			s.touch(ring)
			s.fork(child)
			s.touch(ring)
			s.as(parent)
			add(s, &trace.Exec{Comm: "next"})
			s.name(trace.KindSQ, at(ring, page))
		}, []PhaseCounts{{}}, 2},
		"a registration loses what is unmapped under it": {func(s *stream) {
			s.name(trace.KindMR, at(ring, 3*page))
			s.munmap(at(ring+page, page))
			s.fill(at(ring, 3*page))
		}, []PhaseCounts{{Datapath: 2}}, 1},
		"a create call fills a ring inside an on-demand registration of everything": {func(s *stream) {
			s.name(trace.KindMR, trace.Range{End: math.MaxUint64}).Backing = trace.BackingOnDemand
			s.munmap(at(ring, 2*page))
			s.touch(ring).Control = true
			s.touch(ring + page)
			s.name(trace.KindCQ, at(ring, 2*page))
		}, []PhaseCounts{{Datapath: 1}, {Setup: 1}}, 0},
		"a verb's fault goes to an array that is inferred later": {func(s *stream) {
			s.post(heap)
			s.name(trace.KindWRID, at(heap, page)).Source = trace.SourceInferred
		}, []PhaseCounts{{Datapath: 1}}, 0},
		"but not to a ring that is put there later": {func(s *stream) {
			s.post(heap)
			s.name(trace.KindSQ, at(heap, page))
		}, []PhaseCounts{{}}, 1},
		"nor once a queue has been destroyed since": {func(s *stream) {
			first := s.name(trace.KindSQ, at(ring, page))
			s.post(heap)
			s.release(first)
			s.name(trace.KindWRID, at(heap, page)).Source = trace.SourceInferred
		}, []PhaseCounts{{}, {}}, 1},
		"device memory has no user address": {func(s *stream) {
			s.touch(ring)
			s.name(trace.KindMR, at(ring, page)).Backing = trace.BackingDevice
			s.touch(ring)
		}, []PhaseCounts{{}}, 2},
		"one mapping is shared out by pages": {func(s *stream) {
			add(s, &trace.Populate{Range: at(ring, 7*page), Call: trace.CallMmap, Faults: 7})
			s.pin(at(ring, 7*page), 14)
			s.name(trace.KindSQ, at(ring, 4*page))
			s.name(trace.KindSGE, at(ring+4*page, page))
			s.name(trace.KindRQ, at(ring+5*page, 2*page))
		}, []PhaseCounts{{Populate: 4, Pin: 8}, {Populate: 1, Pin: 2}, {Populate: 2, Pin: 4}}, 0},
		"shares add up where they do not divide, and a page counts once": {func(s *stream) {
			s.pin(at(ring, 3*page), 2)
			s.name(trace.KindRQ, at(ring, page+64))
			s.name(trace.KindSQ, at(ring+page+64, page))
		}, []PhaseCounts{{Pin: 1}, {Pin: 1}}, 0},
		"each thread has its own pin": {func(s *stream) {
			s.pin(at(ring, page), 1)
			s.tid++
			s.pin(at(ring, page), 0)
			s.name(trace.KindMR, at(ring, page))
			s.tid--
			s.name(trace.KindMR, at(ring, page))
		}, []PhaseCounts{{}, {Pin: 1}}, 0},
		"a later populate goes to the narrowest": {func(s *stream) {
			s.name(trace.KindMR, at(ring, 4*page))
			s.name(trace.KindSQ, at(ring+page, page))
			add(s, &trace.Populate{Range: at(ring, 4*page), Call: trace.CallMlock, Faults: 4})
		}, []PhaseCounts{{Populate: 3}, {Populate: 1}}, 0},
		"rings replace the registration of their memory": {func(s *stream) {
			s.fill(at(ring+2*page, 2*page))
			s.pin(at(ring, 4*page), 8)
			memory := s.name(trace.KindMR, at(ring, 4*page))
			s.name(trace.KindRQ, at(ring, page)).Replaces = memory.ID
			s.name(trace.KindSQ, at(ring+page, 3*page)).Replaces = memory.ID
		}, []PhaseCounts{{Pin: 2}, {Pin: 6, Setup: 2}}, 0},
		"a tally, and a fault after the exit": {func(s *stream) {
			add(s, &trace.Tally{Faults: 1000})
			s.exit(0)
			s.touch(ring)
		}, nil, 1001},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream()
			test.write(s)
			r := s.report(t, Options{})
			equal(t, "buffers", phases(r), test.want)
			equal(t, "other faults", r.OtherFaults, test.other)
		})
	}
}

func TestAnnouncedAndKernelAreOneBuffer(t *testing.T) {
	for _, kernelFirst := range []bool{false, true} {
		s := newStream()
		var announced, kernel *trace.Buffer
		if !kernelFirst {
			announced = s.announce(trace.KindSRQ, at(ring, 4*page))
		}
		s.pin(at(ring, 2*page), 4)
		kernel = s.name(trace.KindSRQ, at(ring, 2*page))
		kernel.Object, kernel.Number = trace.ObjectSRQ, 7
		if kernelFirst {
			announced = s.announce(trace.KindSRQ, at(ring, 4*page))
		}
		s.post(ring + 3*page)
		s.release(kernel)
		r := s.report(t, Options{})
		equal(t, "buffers", phases(r), []PhaseCounts{{Pin: 4, Datapath: 1}})
		b := r.Buffers[0]
		equal(t, "name", b.String(), `hns_0 srq 7 "events"`)
		equal(t, "bytes", b.Bytes, 4*page)
		equal(t, "live, pinned, from the kernel", []bool{b.Live, b.Pinned, b.Source == trace.SourceKernel}, []bool{true, true, true})

		// The program may free the memory now: no device holds it.
		s.madvise(announced.Range, trace.AdviceDontNeed)
		s.touch(ring).Control = true
		s.release(announced)
		r = s.report(t, Options{})
		equal(t, "live after both releases", r.Buffers[0].Live, false)
		equal(t, "stale pins", len(findingsOf(r, RuleStalePin)), 0)
	}
}

func TestLateNameReachesEveryPartOfTheReport(t *testing.T) {
	s := newStream()
	add(s, &trace.Thread{Comm: "worker"})
	s.touch(heap).Duration = time.Millisecond
	s.post(heap + 2*page)
	s.name(trace.KindWRID, at(heap, 3*page)).Source = trace.SourceInferred
	r := s.report(t, Options{})

	b := r.Buffers[0]
	equal(t, "verbs", b.Verbs, map[trace.Verb]uint64{trace.VerbPostSend: 1})
	equal(t, "causes", b.Causes, map[trace.Cause]uint64{trace.CauseFirstTouch: 2})
	equal(t, "call sites", b.CallSites, []CallSite{{Site: "post", Faults: 1}})
	equal(t, "page map", b.PageMap, &PageMap{CellBytes: page, Cells: "s.d"})
	equal(t, "times", []time.Duration{b.SetupTime, b.Stall}, []time.Duration{time.Millisecond, time.Microsecond})
	equal(t, "worst stall", []string{r.Stalls[0].Buffer, r.Stalls[0].Thread}, []string{"hns_0 qp 1 wrid", "worker"})
	equal(t, "timeline", r.Timeline.Buckets, []Bucket{{Setup: 1, Datapath: 1, Stall: 1001 * time.Microsecond}})
	for _, sample := range r.Samples {
		equal(t, "kind of a sample", sample.Kind, trace.KindWRID)
	}
	equal(t, "findings", len(r.Findings), 1)
	equal(t, "buffer of the finding", r.Findings[0].Buffer, "hns_0 qp 1 wrid")
}

func TestAdviceByBuffer(t *testing.T) {
	const hugePage = trace.Advice(14)
	s := newStream()
	s.mmap(at(ring, 3*page))
	s.madvise(at(ring, 3*page), hugePage)
	sq := s.protect(trace.KindSQ, at(ring, 2*page))
	s.release(sq)
	s.madvise(sq.Range, trace.AdviceDoFork)
	s.madvise(sq.Range, trace.AdviceDoFork)
	s.munmap(at(ring, 3*page))
	s.name(trace.KindCQ, at(ring, page))
	s.as(child)
	remote := s.madvise(at(ring, 8*page), 21)
	remote.Call, remote.Target, remote.Errno = trace.CallProcessMadvise, parent, syscall.EINVAL
	r := s.report(t, Options{})

	const us = time.Microsecond
	equal(t, "totals", r.Madvise, []Madvise{
		{Advice: trace.AdviceDontFork, Calls: 1, Failed: 0, Bytes: 2 * page, Time: us, Remote: 0}, {Advice: trace.AdviceDoFork, Calls: 2, Failed: 0, Bytes: 4 * page, Time: 2 * us, Remote: 0},
		{Advice: hugePage, Calls: 1, Failed: 0, Bytes: 3 * page, Time: us, Remote: 0}, {Advice: 21, Calls: 1, Failed: 1, Bytes: 8 * page, Time: us, Remote: 1},
	})
	equal(t, "on the first buffer", r.Buffers[0].Madvise, []Madvise{
		{Advice: trace.AdviceDontFork, Calls: 1, Failed: 0, Bytes: 2 * page, Time: us, Remote: 0}, {Advice: trace.AdviceDoFork, Calls: 1, Failed: 0, Bytes: 2 * page, Time: us, Remote: 0}, {Advice: hugePage, Calls: 1, Failed: 0, Bytes: 2 * page, Time: us, Remote: 0},
	})
	equal(t, "on the next at its address", r.Buffers[1].Madvise, []Madvise{{Advice: 21, Calls: 1, Failed: 1, Bytes: page, Time: us, Remote: 1}})
	equal(t, "dontfork", []bool{r.Buffers[0].DontFork, r.Buffers[1].DontFork}, []bool{true, false})
	equal(t, "fork protection", r.ForkProtection, ForkProtection{InForce: true, Needed: trace.No})
}

func TestStateOfAFoundProcess(t *testing.T) {
	s := newStream()
	add(s, &trace.Device{Name: "hns_0", Node: 1})
	add(s, &trace.Map{Range: at(ring, page), Name: "/dev/infiniband/uverbs0", Found: true, DontFork: true})
	add(s, &trace.Usage{MapCount: 70, PinnedBytes: mib, MemlockLimit: 8 * mib, ForkSafe: true})
	s.name(trace.KindUAR, at(ring, page)).Backing = trace.BackingMapped
	for node := range 2 {
		b := s.name(trace.KindMR, at(heap+uint64(node)*mib, 2*page))
		add(s, &trace.Residency{ID: b.ID, Pages: 2, Resident: 2, Huge: 2, Node: node})
	}
	r := s.report(t, Options{})
	equal(t, "process", r.Processes, []Process{{
		PID: parent, Comm: "app", Host: "node", Rank: -1, Live: true, MapCount: 70, PinnedBytes: mib, MemlockLimit: 8 * mib, DontForkBytes: page,
	}})
	equal(t, "fork protection", r.ForkProtection, ForkProtection{Requested: true, Needed: trace.No})
	contains(t, r.Buffers[1].Residency.Note, "on node 0", "hns_0 is on node 1", "--membind=1")
	equal(t, "on the device's node", *r.Buffers[2].Residency, Residency{Pages: 2, Resident: 2, ResidentBytes: 2 * page, Huge: 2, Node: 1, DeviceNode: 1})
}

func TestCompleteness(t *testing.T) {
	s := newStream()
	add(s, &trace.Notice{Text: "past the budget", Warning: true})
	add(s, &trace.Stop{Status: 7})
	r := s.report(t, Options{})
	equal(t, "with a warning", []bool{r.Complete, r.CommandStatus == 7}, []bool{true, true})

	for range 2 {
		add(s, &trace.Loss{Faults: 600, Others: 1, Reason: "the ring was full"})
		add(s, &trace.Notice{Text: "no table for efa_0", Incomplete: true})
	}
	// What was lost may have been of any process, kind or time.
	r = s.report(t, Options{PIDs: []int{child}, Kinds: []trace.Kind{trace.KindSQ}, To: time.Microsecond})
	equal(t, "complete", r.Complete, false)
	equal(t, "reasons", r.Incomplete, []string{"no table for efa_0", "lost 1,200 faults and 2 other events: the ring was full"})
	equal(t, "lost", []uint64{r.Lost, r.LostFaults}, []uint64{1202, 1200})
	equal(t, "warnings", r.Warnings, []string{"past the budget"})
}

func TestProcessIDIsUsedAgain(t *testing.T) {
	s := newStream()
	for range 2 {
		s.as(parent)
		s.fork(child)
		s.touch(ring)
		s.name(trace.KindSQ, at(ring, page))
	}
	r := s.report(t, Options{})
	equal(t, "buffers", phases(r), []PhaseCounts{{Setup: 1}, {Setup: 1}})
	equal(t, "live", []bool{r.Processes[1].Live, r.Processes[2].Live, r.Buffers[0].Live, r.Buffers[1].Live}, []bool{false, true, false, true})
}

func TestEveryVerbCauseAndKindIsCounted(t *testing.T) {
	const kind = trace.KindQueue + 1
	s := newStream()
	s.name(kind, at(ring, mib))
	verbs, causes := map[trace.Verb]uint64{}, map[trace.Cause]uint64{}
	for _, value := range []uint8{1, 2, 3, 4, 5, 7, 100, 100} {
		f := s.post(ring)
		f.Verb, f.Cause = trace.Verb(value), trace.Cause(value)
		verbs[f.Verb]++
		causes[f.Cause]++
	}
	r := s.report(t, Options{Kinds: []trace.Kind{kind}})
	equal(t, "verbs", r.Verbs, verbs)
	equal(t, "verbs of the buffer", r.Buffers[0].Verbs, verbs)
	equal(t, "causes", r.Buffers[0].Causes, causes)
	equal(t, "findings and their faults", []uint64{uint64(len(r.Findings)), r.DatapathFaults()}, []uint64{7, 8})
	equal(t, "kind", r.Findings[0].Kind, kind)
	equal(t, "faults in the fifth verb", s.report(t, Options{Verbs: []trace.Verb{trace.VerbPollCQ + 1}}).DatapathFaults(), 1)
}
