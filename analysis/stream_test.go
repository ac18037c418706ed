package analysis

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"qtrace/trace"
)

const (
	page = 4096
	mib  = 1 << 20

	heap = 0x5500_0000_0000
	ring = 0x7f00_0000_0000

	parent = 100
	child  = 200
)

var epoch = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// stream writes the events of a trace, a microsecond apart. It starts with the
// process "app", whose heap is mapped.
type stream struct {
	events []trace.Event
	start  *trace.Start
	now    time.Duration
	pid    int
	tid    int
	lastID trace.BufferID
}

func newStream() *stream {
	s := &stream{pid: parent, tid: parent}
	s.start = &trace.Start{Wall: epoch, Rank: -1, Latency: true, Host: trace.Host{
		Name: "node", PageSize: page, THP: "never", MaxMapCount: 1000, CopyOnFork: trace.Yes,
	}}
	s.events = append(s.events, s.start)
	add(s, &trace.Process{Comm: "app", Origin: trace.OriginCommand})
	s.mmap(at(heap, 64*mib)).Name = "[heap]"
	return s
}

// add stamps an event and appends it. The caller may still change it.
func add[E trace.Event](s *stream, event E) E {
	s.now += time.Microsecond
	*event.Head() = trace.Header{Time: s.now, PID: s.pid, TID: s.tid}
	s.events = append(s.events, event)
	return event
}

func at(start, bytes uint64) trace.Range { return trace.Range{Start: start, End: start + bytes} }

func in(function string) *trace.Stack {
	return &trace.Stack{Frames: []trace.Frame{{Function: "memmove"}, {Function: function}}, Site: 1}
}

func (s *stream) as(pid int) { s.pid, s.tid = pid, pid }

func (s *stream) mmap(r trace.Range) *trace.Map { return add(s, &trace.Map{Range: r, Name: "[anon]"}) }

func (s *stream) munmap(r trace.Range) *trace.Unmap {
	return add(s, &trace.Unmap{Range: r, Call: trace.CallMunmap, Stack: in("give_back")})
}

func (s *stream) madvise(r trace.Range, advice trace.Advice) *trace.Advise {
	return add(s, &trace.Advise{
		Range: r.Pages(page), Advice: advice, Call: trace.CallMadvise, Target: s.pid, Duration: time.Microsecond, Stack: in("advise"),
	})
}

func (s *stream) pin(r trace.Range, faults uint64) *trace.Pin {
	return add(s, &trace.Pin{Range: r, Faults: faults, MemlockLimit: trace.Unlimited})
}

// name adds a pinned buffer of hns_0, whose number is its id.
func (s *stream) name(kind trace.Kind, r trace.Range) *trace.Buffer {
	s.lastID++
	b := &trace.Buffer{
		Range: r, ID: s.lastID, Kind: kind, Object: trace.ObjectQP, Number: uint32(s.lastID), Device: "hns_0",
		Backing: trace.BackingPinned, Stack: in("create"),
	}
	if kind == trace.KindMR {
		b.Object, b.Stack = trace.ObjectMR, in("register")
	}
	return add(s, b)
}

func (s *stream) announce(kind trace.Kind, r trace.Range) *trace.Buffer {
	s.lastID++
	return add(s, &trace.Buffer{Range: r, ID: s.lastID, Kind: kind, Name: "events", Source: trace.SourceAnnounced})
}

// protect registers r as libibverbs does with fork protection on.
func (s *stream) protect(kind trace.Kind, r trace.Range) *trace.Buffer {
	s.madvise(r, trace.AdviceDontFork)
	s.pin(r, 0)
	return s.name(kind, r)
}

func (s *stream) release(b *trace.Buffer) { add(s, &trace.Release{ID: b.ID, Stack: in("destroy")}) }

var touching, posting = in("touch"), in("post")

func (s *stream) touch(address uint64) *trace.Fault {
	return add(s, &trace.Fault{Address: address, Duration: time.Microsecond, Cause: trace.CauseFirstTouch, Stack: touching})
}

func (s *stream) fill(r trace.Range) {
	for address := r.Start; address < r.End; address += page {
		s.touch(address)
	}
}

func (s *stream) post(address uint64) *trace.Fault {
	f := s.touch(address)
	f.Verb, f.Stack = trace.VerbPostSend, posting
	return f
}

// fork makes a child, whose events come next.
func (s *stream) fork(pid int) *trace.Process {
	forker := s.pid
	s.as(pid)
	p := add(s, &trace.Process{Parent: forker, Comm: "app", Origin: trace.OriginFork, Duration: 40 * time.Millisecond, Stack: in("spawn")})
	p.TID = forker
	return p
}

func (s *stream) segfault(address uint64) *trace.Signal {
	return add(s, &trace.Signal{Signal: syscall.SIGSEGV, Address: address, Stack: in("peek")})
}

func (s *stream) exit(signal syscall.Signal) { add(s, &trace.Exit{Signal: signal}) }

func (s *stream) analyze(options Options) *Analyzer {
	a := New(options)
	for _, event := range s.events {
		a.Add(event)
	}
	return a
}

func (s *stream) report(t testing.TB, options Options) *Report {
	t.Helper()
	r := s.analyze(options).Report()
	checkSums(t, r)
	return r
}

// checkSums checks what holds of every report.
func checkSums(t testing.TB, r *Report) {
	t.Helper()
	var total, onBuffers, sampled, overTime uint64
	for _, p := range r.Processes {
		total += p.Faults
	}
	for i := range r.Buffers {
		onBuffers += r.Buffers[i].Faults.Setup + r.Buffers[i].Faults.Datapath
	}
	for _, sample := range r.Samples {
		sampled += sample.Faults
	}
	for _, bucket := range r.Timeline.Buckets {
		overTime += bucket.Setup + bucket.Datapath + bucket.Other
	}
	narrowed := r.Scope.NarrowsBuffers() || len(r.Scope.Verbs) > 0
	if onBuffers > total || onBuffers+r.OtherFaults != total || overTime != total || sampled != total && !narrowed {
		t.Errorf("processes have %d faults; buffers %d, other %d, timeline %d, samples %d", total, onBuffers, r.OtherFaults, overTime, sampled)
	}
	if encoded := encode(t, r); bytes.Contains(encoded, []byte(":null")) {
		t.Errorf("the report has a null: %s", encoded)
	}
}

func encode[T any](t testing.TB, value T) []byte {
	t.Helper()
	encoded, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q lacks %q", text, part)
		}
	}
}

func phases(r *Report) []PhaseCounts {
	var counts []PhaseCounts
	for i := range r.Buffers {
		counts = append(counts, r.Buffers[i].Faults)
	}
	return counts
}

func findingsOf(r *Report, rule string) []Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Rule != rule })
}
