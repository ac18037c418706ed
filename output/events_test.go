package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

// everyEvent has one event of each type.
func everyEvent() []trace.Event {
	ring := trace.Range{Start: 0x7f31c2a00000, End: 0x7f31c2a80000}
	stack := &trace.Stack{Frames: []trace.Frame{{File: "/usr/lib/libhns.so.1", Offset: 0x51f0}, {Function: "post"}}, Site: 1}
	own := []trace.Event{
		&trace.Process{Parent: 1, Comm: "sh", Cgroup: "/job", Origin: trace.OriginFork, Duration: 90 * time.Microsecond},
		&trace.Exec{Comm: "lap"}, &trace.Thread{Comm: "worker"},
		&trace.Library{Path: "/usr/lib/libhns.so.1", BuildID: "0123", Provider: true},
		&trace.Map{Range: ring, Name: "[anon]"},
		&trace.Populate{Range: ring, Call: trace.CallMmap, Faults: 128, Duration: 70 * time.Microsecond},
		&trace.Advise{Range: ring, Advice: trace.AdviceDontFork, Call: trace.CallMadvise, Target: 812, Errno: syscall.EINVAL, Duration: 900},
		&trace.Pin{Range: ring, Faults: 128, Duration: 30 * time.Microsecond},
		&trace.Buffer{Range: ring, ID: 1, Kind: trace.KindSQ, Object: trace.ObjectQP, Number: 17, Device: "hns_0", Backing: trace.BackingPinned},
		&trace.Fault{Address: ring.Start, Duration: 2100, Cause: trace.CauseWriteProtect, Verb: trace.VerbPostSend, Mapping: "[anon]", Stack: stack},
		&trace.Residency{ID: 1, Pages: 128, Resident: 128, Cold: 127}, &trace.Release{ID: 1}, &trace.Tally{Faults: 9},
		&trace.Unmap{Range: ring, Call: trace.CallMremap}, &trace.Move{From: ring, To: trace.Range{Start: 4096, End: 8192}},
		&trace.MapFailure{Call: trace.CallMmap, Bytes: 4096, MapCount: 65530},
		&trace.Usage{MapCount: 61, MemlockLimit: trace.Unlimited},
		&trace.Signal{Signal: syscall.SIGSEGV, Address: ring.Start, Stack: stack}, &trace.Exit{Signal: syscall.SIGSEGV},
	}
	for _, event := range own {
		*event.Head() = trace.Header{PID: 812, TID: 813}
	}
	events := slices.Concat([]trace.Event{tracetest.Lap{Rank: -1}.Start(), &trace.Device{Name: "hns_0", Driver: "hns"}}, own,
		[]trace.Event{&trace.Loss{Faults: 3, Reason: "ring full"}, &trace.Notice{Text: "no table", Incomplete: true}, &trace.Stop{Status: 139}})
	for i, event := range events {
		event.Head().Time = time.Duration(i) * time.Millisecond
	}
	return events
}

func stream(w *EventWriter, events []trace.Event, suffix string) {
	ring := queue(trace.KindSQ, 17, 0).Identity
	ring.Device += suffix
	for _, event := range events {
		appendToStrings(reflect.ValueOf(event), suffix)
		about := analysis.Attribution{Comm: when(event.Head().PID != 0, "lap"+suffix)}
		switch event.(type) {
		case *trace.Fault:
			about.Buffer, about.Phase = &ring, report.PhaseDatapath
		case *trace.Buffer, *trace.Residency, *trace.Release:
			about.Buffer = &ring
		}
		w.Observe(event, about)
	}
}

func streamed(t *testing.T, format Format, suffix string) string {
	t.Helper()
	var out bytes.Buffer
	w := NewEventWriter(&out, format)
	stream(w, everyEvent(), suffix)
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestJSONLHasALineForEachEvent(t *testing.T) {
	types := map[string]bool{}
	for line := range strings.Lines(streamed(t, JSONL, hostile)) {
		var e struct {
			Type, Comm string
			PID        int
		}
		if err := json.Unmarshal([]byte(line), &e); err != nil || e.PID != 0 && e.Comm != "lap"+strings.ToValidUTF8(hostile, "\ufffd") {
			t.Errorf("%v: %s", err, line)
		}
		types[e.Type] = true
	}
	if len(types) != len(everyEvent()) || types["unknown"] {
		t.Errorf("%d events gave the types %v", len(everyEvent()), types)
	}
}

func TestPerfettoKeepsTwoHostsApart(t *testing.T) {
	var out bytes.Buffer
	w := NewEventWriter(&out, Perfetto)
	stream(w, everyEvent(), hostile)
	later := everyEvent()
	later[0] = tracetest.Lap{Rank: 1, Late: time.Second}.Start()
	stream(w, slices.DeleteFunc(later, func(e trace.Event) bool { _, ok := e.(*trace.Release); return ok }), "")
	var file struct {
		TraceEvents []struct {
			Ph, Cat  string
			PID, TID int
			Ts, Dur  float64
		}
	}
	if err := errors.Join(w.Close(), json.Unmarshal(out.Bytes(), &file)); err != nil {
		t.Fatal(err)
	}
	var faults []int
	phases := map[string]int{}
	for i, e := range file.TraceEvents {
		if phases[e.Ph]++; e.Cat == "fault" {
			faults = append(faults, i)
		}
	}
	if len(faults) != 2 || phases["b"] != 2 || phases["e"] != 2 {
		t.Fatalf("want two faults, and two buffers that begin and end:\n%s", &out)
	}
	if a, b := file.TraceEvents[faults[0]], file.TraceEvents[faults[1]]; a.PID != 812 || a.TID != 813 || a.Dur != 2.1 || b.PID == 812 || b.TID == 813 || b.Ts-a.Ts != 1e6 {
		t.Errorf("want the same fault a second later under other ids, got %+v and %+v", a, b)
	}
}

func TestPerfettoDrawsACallFromWhenItBegan(t *testing.T) {
	const end, took = 5 * time.Millisecond, 2 * time.Millisecond
	h := trace.Header{Time: end, PID: 812, TID: 812}
	for _, c := range []struct {
		event    trace.Event
		from, to float64 // µs
	}{
		{&trace.Populate{Header: h, Duration: took}, 3000, 5000},
		{&trace.Pin{Header: h, Duration: took}, 3000, 5000},
		{&trace.Advise{Header: h, Duration: took}, 3000, 5000},
		{&trace.Process{Header: h, Parent: 1, Origin: trace.OriginFork, Duration: took}, 3000, 5000},
		{&trace.Pin{Header: h, Duration: time.Second}, 0, 5000}, // it began before the trace
		{&trace.Fault{Header: h, Duration: took}, 5000, 7000},
	} {
		var out bytes.Buffer
		w := NewEventWriter(&out, Perfetto)
		stream(w, []trace.Event{tracetest.Lap{}.Start(), c.event}, "")
		var file struct{ TraceEvents []struct{ Ts, Dur float64 } }
		if err := errors.Join(w.Close(), json.Unmarshal(out.Bytes(), &file)); err != nil {
			t.Fatal(err)
		}
		if last := file.TraceEvents[len(file.TraceEvents)-1]; last.Ts != c.from || last.Ts+last.Dur != c.to {
			t.Errorf("%T is drawn from %v to %v µs, want %v to %v", c.event, last.Ts, last.Ts+last.Dur, c.from, c.to)
		}
	}
}

func TestAnEmptyPerfettoTraceIsValid(t *testing.T) {
	var out bytes.Buffer
	if err := NewEventWriter(&out, Perfetto).Close(); err != nil || !json.Valid(out.Bytes()) {
		t.Errorf("%v: %s", err, &out)
	}
}

func TestEveryFormatSaysThatATraceIsIncomplete(t *testing.T) {
	r := troubledReport()
	r.Complete, r.Incomplete = false, []string{"ring full"}
	for format := range Format(len(formats)) {
		var text string
		switch {
		case format.reports():
			text = written(t, format, r)
		case format.streams():
			text = streamed(t, format, "")
		default:
			text = compared(t, format, report.Compare(r, r))
		}
		if p, err := profile.ParseData([]byte(text)); format == Pprof && err == nil {
			text = p.String()
		}
		mark := map[Format]string{JSON: `"complete": false`, JSONL: `"incomplete":true`, Folded: "[incomplete trace];"}[format]
		if mark == "" {
			mark = "INCOMPLETE trace"
		}
		if !strings.Contains(text, mark) {
			t.Errorf("%s lacks %s", format, mark)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAFailedWriteIsAnError(t *testing.T) {
	for format := range Format(len(formats)) {
		err := WriteReport(fullDisk{}, format, troubledReport(), Options{})
		if format.NeedsEvents() {
			w := NewEventWriter(fullDisk{}, format)
			stream(w, everyEvent(), "")
			err = w.Close()
		} else if !format.reports() {
			err = WriteComparison(fullDisk{}, format, fixComparison(), Options{})
		}
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%s: %v", format, err)
		}
	}
}
