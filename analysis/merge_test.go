package analysis

import (
	"fmt"
	"testing"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

func merged(t *testing.T, streams ...*stream) *Report {
	t.Helper()
	var merger Merger
	for rank, s := range streams {
		s.start.Rank, s.start.Host.Name, s.start.Wall = rank, fmt.Sprint("node", rank/2), epoch.Add(-time.Duration(rank)*time.Second)
		r := s.report(t, Options{})
		before := string(encode(t, r))
		merger.Add(r)
		t.Cleanup(func() { equal(t, "a report after its merging", string(encode(t, r)), before) })
	}
	r := merger.Report()
	checkSums(t, r)
	return r
}

func outliers(r *Report) map[int]string {
	texts := map[int]string{}
	for _, rank := range r.Ranks {
		if rank.StandsOut != "" {
			texts[rank.Rank] = rank.StandsOut
		}
	}
	return texts
}

func TestMerge(t *testing.T) {
	warm, cold := func() *stream { return lap("bb", 32, true) }, func() *stream { return lap("aa", 32, false) }
	ranks := []*stream{warm(), warm(), cold(), warm()}
	add(ranks[1], &trace.Stop{Status: 7})
	for _, s := range ranks[2:] {
		add(s, &trace.Stop{})
		add(s, &trace.Loss{Faults: 2, Reason: "the ring was full"})
	}
	r := merged(t, ranks...)
	equal(t, "outliers", outliers(r), map[int]string{2: "17 data-path faults, where the median is 1"})
	equal(t, "lists", []int{len(r.Ranks), len(r.Processes), len(r.Buffers), len(r.Libraries), len(r.Samples), len(r.Stalls)}, []int{4, 4, 8, 2, 2, 10})
	equal(t, "totals", []uint64{r.DatapathFaults(), r.Verbs[trace.VerbPostSend], r.Lost, uint64(r.CommandStatus)}, []uint64{20, 20, 4, 7})
	equal(t, "reasons", r.Incomplete, []string{"rank 2 and 1 more: lost 2 faults: the ring was full"})
	equal(t, "start", r.Start, epoch.Add(-3*time.Second))
	equal(t, "findings", len(r.Findings), 2)
	contains(t, r.Findings[0].Message, "rank 2: hns_0 qp 1 sq: 16 ")
	contains(t, r.Findings[1].Message, "rank 0: hns_0 qp 2 wrid", "3 more traces, 4 in all")

	narrowed := r.Narrow([]trace.Kind{trace.KindWRID})
	equal(t, "outliers on wrid", outliers(narrowed), map[int]string{})

	var again Merger
	again.Add(r)
	again.Add(cold().report(t, Options{}))
	equal(t, "ranks of a merged report and one more", len(again.Report().Ranks), 5)
}

func TestRanksThatStandOut(t *testing.T) {
	pages := func(count uint64) *stream { return lap("aa", 2*count, false) }
	slow := pages(10)
	slow.as(child)
	slow.name(trace.KindSQ, at(ring, page))
	slow.post(ring).Duration = time.Second
	for name, test := range map[string]struct {
		ranks []*stream
		want  map[int]string
	}{
		"all alike":    {[]*stream{pages(100), pages(110), pages(150)}, map[int]string{}},
		"a few faults": {[]*stream{pages(1), pages(1), pages(7)}, map[int]string{}},
		"one of two":   {[]*stream{pages(99), pages(1)}, map[int]string{0: "100 data-path faults, where the median is 2"}},
		"a long stall": {[]*stream{pages(10), pages(10), slow}, map[int]string{2: "1 s stalled in the data path, where the median is 11 µs"}},
		"no RDMA":      {[]*stream{pages(1), newStream(), pages(1)}, map[int]string{1: "no RDMA buffer, where the median is 2"}},
	} {
		equal(t, name, outliers(merged(t, test.ranks...)), test.want)
	}
}

func TestMergeOfOneIsItself(t *testing.T) {
	var merger Merger
	checkSums(t, merger.Report())
	r := twoProcesses().report(t, Options{})
	merger.Add(r)
	equal(t, "report", merger.Report(), r)
}

func TestMergeIsBounded(t *testing.T) {
	f := newFeeder(Options{})
	for i := range uint64(limits.Merged/2 + 1) {
		f.touch(ring+i*page, trace.VerbNone)
		f.name(trace.KindMR, at(ring+i*page, page))
	}
	var merger Merger
	large := f.Report()
	merger.Add(large)
	merger.Add(large)
	merger.Add(lap("aa", 2, false).report(t, Options{}))
	r := merger.Report()
	warns(t, r, limits.MergedWarning)
	var tail []uint64
	for _, b := range r.Buffers[limits.Merged:] {
		tail = append(tail, b.Faults.Datapath, b.Folded)
	}
	equal(t, "data-path faults and sums past the limit", tail, []uint64{1, 0, 1, 0, 0, 2})
}
