package trace

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// laterStop is Stop as a later qtrace might store it.
type laterStop struct {
	Stop
	Reason string
	Stack  *Stack
	Range  Range
	Target int
}

func (e *laterStop) code(c *codec) {
	e.Stop.code(c)
	c.texts(&e.Reason)
	c.stack(&e.Stack)
	c.span(&e.Range)
	delta(c, &e.Target, e.PID)
}

const stopTag = 1

// writeAs stores an event that the table of types lacks.
func writeAs(w *Writer, tag uint64, event storedEvent) {
	w.codec.trimTables()
	start := len(w.codec.data)
	w.codec.encodeAs(tag, event)
	w.codec.insertDefinitions(start)
}

// replayOf returns what a reader makes of the events that write stores.
func replayOf(t *testing.T, write func(*Writer)) []Event {
	t.Helper()
	var file bytes.Buffer
	w := NewWriter(&file)
	write(w)
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	events, err := replay(file.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	return events
}

func checkEvents(t *testing.T, want, got []Event) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +read):\n%s", diff)
	}
}

func noticeOf(what unknown, at Header) *Notice {
	notice := unknownNotices[what]
	notice.Time = at.Time
	return &notice
}

// The events after the skipped part use its string, its stack, its time and its PID.
func TestWhatALaterVersionAddedIsSkipped(t *testing.T) {
	stack := &Stack{Frames: []Frame{{Function: "post", File: "/bin/app", Offset: 64}}}
	later := &laterStop{Stop{Header: Header{500, 812, 813}, Status: 3}, "[anon]", stack, Range{4096, 8192}, 9}
	rest := []Event{&Fault{Header: Header{600, 812, 812}, Mapping: "[anon]", Stack: stack}, &Exec{Header: Header{700, 812, 812}, Comm: "post"}, &Stop{}}
	skipped := []Event{noticeOf(unknownEvent, later.Header)}
	for tag, instead := range map[uint64][]Event{
		stopTag: {&later.Stop, noticeOf(unknownField, later.Header)},
		61:      skipped, 96: skipped, 127: skipped, 1<<20 | faultTag: skipped,
	} {
		checkEvents(t, slices.Concat([]Event{&Start{}}, instead, rest), replayOf(t, func(w *Writer) {
			w.Write(&Start{})
			writeAs(w, tag, later)
			for _, event := range rest {
				w.Write(event)
			}
		}))
	}
	if !unknownNotices[unknownEvent].Incomplete {
		t.Error("a gate could pass without the skipped event")
	}
}

func TestStartComesFirstAndOneNoticeIsEnough(t *testing.T) {
	checkEvents(t, []Event{&Start{}, noticeOf(unknownEvent, Header{}), &Stop{}}, replayOf(t, func(w *Writer) {
		writeAs(w, 60, &laterStop{})
		w.Write(&Start{})
		writeAs(w, 61, &laterStop{})
		writeAs(w, stopTag, &laterStop{}) // whose added fields say nothing
	}))
}

func TestSkippedEventsFillTheTablesToo(t *testing.T) {
	const size = 1 << 20
	want := []Event{&Start{}, noticeOf(unknownEvent, Header{})}
	got := replayOf(t, func(w *Writer) {
		w.Write(&Start{})
		for i := range 2 * tableBudget / size {
			writeAs(w, 61, &laterStop{Reason: strings.Repeat(" ", size+i)})
			want = append(want, &Exec{Comm: string(rune('a' + i%3))})
			w.Write(want[len(want)-1])
		}
		w.Write(&Stop{})
	})
	checkEvents(t, append(want, &Stop{}), got)
}

func TestFieldsThatTheWriterLackedAreZero(t *testing.T) {
	stop := Stop{Header: Header{500, 812, 813}, Status: 3}
	const status, next = 6, 99 // 3 as stored, and the start of the next event
	for version, data := range map[uint32][]byte{1: {status, next}, 2: {1, status, next}} {
		c, got := newDecoder(version), &laterStop{Stop: Stop{Header: stop.Header}}
		c.data = data
		c.withLength(got.code)
		if !cmp.Equal(got, &laterStop{Stop: stop}) || c.err != nil || c.number(0) != next {
			t.Errorf("format %d: got %+v, %v", version, got, c.err)
		}
	}
}

func TestLaterFieldsOfAFaultAndOfAStackAreSkipped(t *testing.T) {
	var zeros [64]byte // for the fields that this version has
	stack := &Stack{Frames: []Frame{{Offset: 1}}}
	got := replayOf(t, func(w *Writer) {
		w.codec.data = slices.Concat(
			[]byte{stackTag, 5 + 64 + 1, 0, 1, 0, 0, 2}, zeros[:], []byte{7},
			[]byte{faultTag | newStack | hasLaterFields, 2, 4, 6, refTable, 64 + 1}, zeros[:], []byte{7},
			[]byte{faultTag, 2, 4, 6})
		w.Write(&Stop{})
	})
	checkEvents(t, []Event{
		&Fault{Header: Header{Time: 1}, Address: 2, Duration: 3, Stack: stack}, noticeOf(unknownField, Header{Time: 1}),
		&Fault{Header: Header{Time: 2}, Address: 4, Duration: 3, Stack: stack}, &Stop{Header: Header{Time: 2}},
	}, got)
}

func TestUnknownValuesSurvive(t *testing.T) {
	checkRoundTrip(t, []Event{&Fault{Cause: 99, Verb: 255}, &Buffer{Kind: 99, Object: 98, Source: 97}, &Unmap{Call: 99}, &Stop{}})
	for _, event := range []Event{&Start{Mode: 99}, &Process{Origin: 99}, &Buffer{Backing: 99}} {
		checkEvents(t, []Event{event, noticeOf(unknownValue, Header{}), &Stop{}}, replayOf(t, func(w *Writer) {
			w.Write(event)
			w.Write(&Stop{})
		}))
	}
}

func TestUnknownNamesSurviveJSON(t *testing.T) {
	const saved = `{"Kind":"eq","Verbs":{"bind_mw":2,"poll_cq":1},"Advice":["LATER","DONTFORK","-5"]}`
	var report struct {
		Kind   Kind
		Verbs  map[Verb]int
		Advice []Advice
	}
	if err := json.Unmarshal([]byte(saved), &report); err != nil {
		t.Fatal(err)
	}
	if again, err := json.Marshal(report); string(again) != saved || report.Verbs[VerbPollCQ] != 1 {
		t.Errorf("got %s, %v", again, err)
	}
	if new(Kind).UnmarshalText([]byte("eq")) == nil || new(Advice).UnmarshalText([]byte("LATER")) == nil {
		t.Error("a flag would take an unknown name")
	}
}
