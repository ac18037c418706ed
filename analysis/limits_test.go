package analysis

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"qtrace/internal/limits"
	"qtrace/trace"
)

func warns(t *testing.T, r *Report, want ...string) {
	t.Helper()
	checkSums(t, r)
	if !slices.Equal(r.Warnings, want) || !r.Complete {
		t.Errorf("complete is %t, with the warnings %q; want %q", r.Complete, r.Warnings, want)
	}
}

func TestEndedBuffersFold(t *testing.T) {
	const queues = limits.EndedBuffers + 500
	f := newFeeder(Options{})
	for range queues {
		f.queueLife(2)
	}
	r := f.Report()
	warns(t, r, limits.EndedBuffersWarning)
	equal(t, "entries", len(r.Buffers), limits.EndedBuffers+1)
	fold := r.Buffers[0]
	equal(t, "the sum", []uint64{fold.Folded, fold.Bytes, fold.Verbs[trace.VerbPostSend]}, []uint64{500, 500 * 2 * page, 1000})
	equal(t, "its faults", fold.Faults, PhaseCounts{Pin: 1000, Setup: 500, Datapath: 1000})
	equal(t, "faults in findings", r.DatapathFaults(), 2*queues)

	p := f.ledger.Process(parent)
	equal(t, "what is left of the queues", []int{p.Mappings.Len(), p.DontFork.Len(), p.Orphans.Len()}, []int{1, 0, 0})
}

func TestBuffersThatLivedAtOnceAreAllListed(t *testing.T) {
	const count = limits.EndedBuffers + 500
	f := newFeeder(Options{})
	for i := range uint64(count) {
		f.name(trace.KindMR, at(ring+i*page, page))
	}
	f.send(&trace.Exit{})
	r := f.Report()
	warns(t, r)
	equal(t, "buffers", len(r.Buffers), count)
}

func TestEndedProcessesFold(t *testing.T) {
	for _, forget := range []bool{false, true} {
		f := newFeeder(Options{ForgetEnded: forget})
		for i := range limits.EndedProcesses + 10 {
			f.head.PID = 1000 + i
			f.send(&trace.Process{Parent: parent, Origin: trace.OriginFork})
			f.touch(heap, trace.VerbNone)
			if i == 0 {
				f.name(trace.KindSQ, at(heap, page))
			}
			f.send(&trace.Exit{})
		}
		held := 0
		for pid := range 2000 + limits.EndedProcesses {
			if f.ledger.Process(pid) != nil {
				held++
			}
		}
		equal(t, "processes that are held", held, limits.EndedProcesses+1)
		if r := f.Report(); forget {
			equal(t, "processes and buffers", []int{len(r.Processes), len(r.Buffers), len(r.Warnings)}, []int{1, 0, 0})
		} else {
			warns(t, r, limits.EndedProcessesWarning)
			equal(t, "the sum, and the one with a buffer", []uint64{r.Processes[0].Folded, r.Processes[0].Faults, uint64(r.Processes[2].PID)}, []uint64{10, 10, 1000})
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	for _, test := range []struct {
		storm, setup uint64
		warnings     []string
	}{{limits.History - 1, 1, nil}, {2 * limits.History, 0, []string{limits.HistoryWarning}}} {
		f := newFeeder(Options{})
		f.send(&trace.Map{Range: at(ring, page)})
		f.touch(ring, trace.VerbNone)
		for i := range test.storm {
			f.touch(heap+i*page, trace.VerbNone)
		}
		f.name(trace.KindSQ, at(ring, page))
		r := f.Report()
		warns(t, r, test.warnings...)
		equal(t, "setup faults", r.Buffers[0].Faults.Setup, test.setup)
	}
}

func TestStacksAndFindingsAreBounded(t *testing.T) {
	const sites = limits.Samples + 10
	f := newFeeder(Options{})
	for i := range sites {
		f.send(&trace.Fault{Address: heap, Verb: trace.VerbPollCQ, Stack: in(fmt.Sprint("site", i))})
	}
	r := f.Report()
	warns(t, r, limits.FindingsWarning, limits.SamplesWarning)
	equal(t, "samples and findings", []int{len(r.Samples), len(r.Findings)}, []int{limits.Samples + 1, limits.Findings + 1})
	equal(t, "faults in findings", r.DatapathFaults(), sites)
}

func TestCrashesAreBounded(t *testing.T) {
	s := newStream()
	for i := range limits.Crashes + 1 {
		s.as(child + i)
		s.exit(syscall.SIGSEGV)
	}
	r := s.report(t, Options{})
	warns(t, r, limits.CrashesWarning)
	equal(t, "crashes", len(r.Crashes), limits.Crashes)
}
