package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

// rig is a recorder whose clock the test moves.
type rig struct {
	*Recorder
	t       testing.TB
	results chan Result
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t testing.TB, trigger string, options Options) *rig {
	r := &rig{t: t, results: make(chan Result, 64)}
	must(t, options.Trigger.Add(trigger))
	options.Folder, options.Done = Folder{t.TempDir(), 100, 1 << 30}, func(result Result) { r.results <- result }
	r.Recorder = New(options)
	t.Cleanup(r.Close)
	return r
}

// finish ticks twice, which takes the snapshot that is due, and returns it.
func (r *rig) finish(now time.Duration) Result {
	r.t.Helper()
	r.Tick(now)
	if !r.IsClosing() {
		r.t.Fatalf("no snapshot is due at %s", now)
	}
	r.Tick(now + 1)
	return r.written()
}

func (r *rig) written() Result {
	r.t.Helper()
	result := <-r.results
	if result.Outcome != Written {
		r.t.Fatalf("%+v", result)
	}
	return result
}

func (r *rig) requireIdle(now time.Duration) {
	r.t.Helper()
	if r.Tick(now); r.IsClosing() {
		r.t.Fatalf("a snapshot is due at %s", now)
	}
}

// stateBytes waits for the archive.
func (r *rig) stateBytes() int {
	bytes := make(chan int)
	r.archive.work <- func() { bytes <- r.archive.state.bytes }
	return <-bytes
}

func replay(t testing.TB, path string) *report.Report {
	file, err := os.Open(path)
	must(t, err)
	defer func() { _ = file.Close() }()
	reader, err := trace.NewReader(file)
	must(t, err)
	analyzer := analysis.New(analysis.Options{})
	for {
		event, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return analyzer.Report()
		}
		must(t, err)
		analyzer.Add(event)
	}
}

func asJSON(t testing.TB, r *report.Report) []string {
	text, err := json.MarshalIndent(r, "", " ")
	must(t, err)
	return strings.Split(string(text), "\n")
}

func checkEqualsWindow(t *testing.T, seeds uint64) {
	for seed := range seeds {
		r := newRig(t, "signal", Options{stateBytes: 4 << 20})
		var whole []trace.Event
		g := newPrograms(seed, 100*time.Millisecond, func(event trace.Event) {
			whole = append(whole, event)
			r.Add(event)
		})
		g.runUntil(time.Duration(20+g.random.IntN(300)) * time.Second)
		r.Signal(g.now)
		g.runUntil(g.now + 2*After)
		got := replay(t, r.finish(g.now).Path)

		analyzer := analysis.New(analysis.Options{From: got.Scope.From, To: got.Scope.To})
		for _, event := range whole {
			analyzer.Add(event)
		}
		if want := min(got.Scope.To, Before+After); got.Duration != want || len(got.Processes) == 0 {
			t.Fatalf("seed %d: the snapshot has %d processes and covers %s, want %s", seed, len(got.Processes), got.Duration, want)
		}
		want := analyzer.Report()
		// In a whole recording this also speaks of buffers that ended before the window.
		if !slices.ContainsFunc(want.Buffers, func(b report.Buffer) bool { return b.DontFork }) {
			want.ForkProtection.InForce = got.ForkProtection.InForce
		}
		want.Warming = got.Warming // and so do these totals
		if diff := cmp.Diff(asJSON(t, want), asJSON(t, got)); diff != "" {
			t.Errorf("seed %d (-whole +snapshot):\n%s", seed, diff)
		}
	}
}

func TestReportEqualsTheSameWindowOfTheWhole(t *testing.T) { checkEqualsWindow(t, 12) }

func TestWideReportEqualsTheSameWindowOfTheWhole(t *testing.T) { checkEqualsWindow(t, 300) }

func TestStateDoesNotGrowWithTime(t *testing.T) {
	const limit = 4 << 20
	r := newRig(t, "signal", Options{stateBytes: limit})
	g := newPrograms(1, 100*time.Millisecond, r.Add)
	most := 0
	for g.now < time.Hour {
		g.runUntil(g.now + time.Minute)
		most = max(most, r.stateBytes())
	}
	// Kept whole, the events would take more than the limit.
	if most > limit/4 {
		t.Errorf("the state of at most four small processes grew to %d bytes", most)
	}
}

func TestEveryEventTypeHasARole(t *testing.T) {
	sources, err := filepath.Glob("../../../../trace/event_*.go")
	must(t, err)
	roles, err := os.ReadFile("roles.go")
	must(t, err)
	found := 0
	for _, source := range sources {
		text, err := os.ReadFile(source)
		must(t, err)
		for _, match := range eventType.FindAllSubmatch(text, -1) {
			if found++; !regexp.MustCompile(`\*trace\.` + string(match[1]) + `[,:]`).Match(roles) {
				t.Errorf("roleOf does not know trace.%s. Say there whether a report on a later time depends on it, "+
					"and in delayOf whether it tells of a delay", match[1])
			}
		}
	}
	if found < 30 {
		t.Errorf("only %d types of event were found", found)
	}
}

var eventType = regexp.MustCompile(`(?m)^type (\w+) struct \{\n(?:\t//.*\n)*\tHeader\b`)

type laterEvent struct{ trace.Header }

func TestUnknownEventLastsAsLongAsItsProcess(t *testing.T) {
	s := newState(1 << 20)
	kept, ofNone := &laterEvent{trace.Header{PID: 1}}, &laterEvent{}
	for _, event := range []trace.Event{kept, ofNone, &laterEvent{trace.Header{PID: 2}}, &trace.Exit{Header: trace.Header{PID: 2}}} {
		s.add(entry{event: event})
	}
	s.latest = time.Minute
	if s.shrink(); !slices.Equal(s.events(), []trace.Event{kept, ofNone}) {
		t.Errorf("the state has %v", s.events())
	}
}

func at(t time.Duration) trace.Header { return trace.Header{Time: t, PID: 812, TID: 812} }

// startRing begins a stream whose process has one send queue.
func (r *rig) startRing() {
	r.Add(tracetest.Lap{}.Start())
	r.Add(&trace.Process{Header: at(0), Comm: "app", Origin: trace.OriginFound})
	r.Add(&trace.Buffer{Header: at(0), ID: 1, Range: trace.Range{Start: 1 << 30, End: 2 << 30}, Kind: trace.KindSQ, Source: trace.SourceAnnounced})
}

func (r *rig) fault(t, lasting time.Duration) {
	r.Add(&trace.Fault{Header: at(t), Address: 1 << 30, Duration: lasting})
}

func TestTriggers(t *testing.T) {
	const now = time.Minute
	fault := func(address uint64, lasting time.Duration) trace.Event {
		return &trace.Fault{Header: at(now), Address: address, Duration: lasting}
	}
	for _, c := range []struct {
		trigger string
		event   trace.Event
		want    string
	}{
		{"2ms", fault(0, 2*time.Millisecond), "delay"},
		{"2ms", fault(1<<30, 2*time.Millisecond-1), ""},
		{"1s, 2 MS", &trace.Operation{Header: at(now), Activity: trace.ActivityFork, Duration: 3 * time.Millisecond}, "delay"},
		{"2ms", &trace.Control{Header: at(now), Duration: time.Second}, "delay"},
		{"2ms", &trace.DeviceFault{Header: at(now), Duration: time.Second}, "delay"},
		{"2ms", &trace.DeviceFault{Header: at(now), Duration: time.Second, Prefetch: true}, ""},
		{"2ms", &trace.Wait{Header: at(now), Duration: time.Second}, "delay"},
		{"datapath-fault", fault(1<<30, 1), "datapath-fault"},
		{"datapath-fault", fault(0, time.Second), ""},
		{"warning", fault(1<<30, 1), "datapath-fault"},
		{"error", fault(1<<30, 1), ""},
		{"error", &trace.Wait{Header: at(now), Address: 1 << 30, Duration: time.Second}, "stuck-fault"}, // only a report has it
		{"SIGUSR1", fault(1<<30, time.Second), ""},
	} {
		t.Run(fmt.Sprintf("%s %T", c.trigger, c.event), func(t *testing.T) {
			r := newRig(t, c.trigger, Options{})
			r.startRing()
			r.Add(c.event)
			r.requireIdle(now + After/2)
			if c.want != "" {
				if got := r.finish(now + 3*After); got.Cause != c.want || !strings.HasSuffix(got.Path, "_"+c.want+".qt") {
					t.Errorf("got %+v", got)
				}
			}
			// Neither a finding nor a fault that lasts is a trigger twice.
			if wait, ok := c.event.(*trace.Wait); ok {
				r.Add(&trace.Wait{Header: at(2 * now), Address: wait.Address, Duration: now})
			}
			r.requireIdle(time.Hour)
			r.requireIdle(2 * time.Hour)
		})
	}
}

func TestBadTriggers(t *testing.T) {
	for list, want := range map[string]string{"": "empty", "2ms,": "empty", "0s": "above 0", "-1ms": "above 0", "2": "2ms", "stale-pen": "stale-pin?"} {
		if err := new(Trigger).Add(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q in it", list, err, want)
		}
	}
}

func TestTriggerWithinTheIntervalIsPutOffOrSkipped(t *testing.T) {
	r := newRig(t, "1ms", Options{Interval: time.Minute})
	r.startRing()
	r.fault(100*time.Second, time.Millisecond)
	r.finish(102 * time.Second)

	r.fault(110*time.Second, time.Millisecond)
	r.fault(111*time.Second, time.Millisecond)
	if r.requireIdle(120 * time.Second); len(r.results) != 1 || (<-r.results).Outcome != Skipped {
		t.Error("the triggers that no snapshot can cover were not told of once")
	}

	r.fault(140*time.Second, 7*time.Millisecond)
	r.requireIdle(160 * time.Second)
	if got := replay(t, r.finish(162*time.Second).Path); got.WorstStall != 7*time.Millisecond {
		t.Errorf("the snapshot that was put off has a worst stall of %s", got.WorstStall)
	}

	r.Signal(163 * time.Second)
	r.finish(165 * time.Second)
}

func TestEndOfTheTraceTakesWhatIsPlanned(t *testing.T) {
	r := newRig(t, "1ms", Options{})
	r.startRing()
	r.fault(time.Minute, time.Millisecond)
	r.Add(&trace.Stop{Header: trace.Header{Time: time.Minute + After/2}, Status: -1})
	if got := replay(t, r.written().Path); !got.Complete || got.Scope.To != 0 || got.Buffers[0].Faults.Datapath != 1 {
		t.Errorf("got %+v", got)
	}
}

func heapBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // a sync.Pool outlasts one
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestStormShortensTheSnapshotAndKeepsItsTrigger(t *testing.T) {
	const limit, faults = 1 << 20, 200000
	before := heapBytes()
	r := newRig(t, "1ms", Options{windowBytes: limit, Interval: time.Minute})
	r.startRing()
	for i := range faults {
		lasting := time.Nanosecond
		if i == faults/2 {
			lasting = time.Millisecond
		}
		r.fault(time.Duration(i)*time.Microsecond, lasting)
	}
	got := replay(t, r.written().Path)
	if n := got.Buffers[0].Faults.Datapath; got.WorstStall < time.Millisecond || n != uint64(got.Duration/time.Microsecond)+1 || got.Complete {
		t.Errorf("%d faults in %s, the worst of %s; incomplete for %q", n, got.Duration, got.WorstStall, got.Incomplete)
	}
	if r.stateBytes(); heapBytes()-before > 3*limit {
		t.Errorf("the recorder holds %d bytes", heapBytes()-before)
	}
}

func TestStateThatDoesNotFitIsReported(t *testing.T) {
	const limit = 1 << 20
	r := newRig(t, "signal", Options{stateBytes: limit})
	r.startRing()
	now := time.Duration(0)
	for i := range uint64(20000) {
		now += 10 * time.Millisecond
		r.Add(&trace.Map{Header: trace.Header{Time: now, PID: 900}, Range: trace.Range{Start: 2 * i * page, End: (2*i + 1) * page}})
	}
	r.Signal(now)
	got := replay(t, r.finish(now+2*After).Path)
	if bytes := r.stateBytes(); got.Complete || len(got.Buffers) != 1 || bytes > limit {
		t.Errorf("a state of %d bytes gives %d buffers, and is incomplete for %q", bytes, len(got.Buffers), got.Incomplete)
	}

	r.Add(&trace.Exit{Header: trace.Header{Time: now + time.Minute, PID: 900}})
	for range 3 {
		now += 2 * time.Minute
		r.fault(now, 1)
	}
	r.Signal(now)
	if got := replay(t, r.finish(now+2*After).Path); !got.Complete {
		t.Errorf("after the large process has ended, a snapshot is incomplete for %q", got.Incomplete)
	}
}

func BenchmarkAdd(b *testing.B) {
	r := newRig(b, "error,1ms", Options{})
	r.startRing()
	fault := trace.Fault{Header: at(0), Address: 1 << 30, Duration: 2000}
	for b.Loop() {
		fault.Time += 10 * time.Microsecond
		r.Add(&fault)
	}
}
