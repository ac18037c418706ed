package verify

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/internal/need"
	"qtrace/probes"
	"qtrace/report"
	"qtrace/trace"
)

const childArgument = "-verify-child"

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != childArgument {
		os.Exit(m.Run())
	}
	if err := Child(os.Args[2], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A real trace is damaged in each way that a tracer could be wrong.
func TestWrongTracesDoNotPass(t *testing.T) {
	need.Root(t)
	b := batch{Shape: Shape{1024, 64}, Jobs: []job{{"lazy", "lazy"}, {"populate", "populate"}}, Self: []string{os.Args[0], childArgument}}
	outcomes, events, err := b.trace(t.Context(), probes.Options{Latency: true})
	if err != nil {
		t.Fatal(err)
	}
	find := func(match func(trace.Event) bool) int {
		i := slices.IndexFunc(events, match)
		if i < 0 {
			t.Fatal("the trace lacks an event")
		}
		return i
	}
	name := find(func(e trace.Event) bool { _, ok := e.(*trace.Buffer); return ok })
	populate := find(func(e trace.Event) bool { p, ok := e.(*trace.Populate); return ok && p.Faults > 0 })
	fault := find(func(e trace.Event) bool {
		f, ok := e.(*trace.Fault)
		return ok && f.PID == outcomes[0].PID && f.Address == events[name].(*trace.Buffer).Start
	})
	without := func(i int) []trace.Event { return slices.Concat(events[:i], events[i+1:]) }

	for what, c := range map[string]struct {
		events []trace.Event
		want   report.Verdict
		text   string
	}{
		"as it was":       {events, report.Passed, "2 scenarios passed"},
		"a fault lost":    {without(fault), report.Failed, "lazy: while posting, qtrace counted"},
		"a fault doubled": {slices.Concat(events[:fault+1], events[fault:]), report.Failed, "lazy: while posting, qtrace counted"},
		"a name lost":     {without(name), report.Failed, "lazy: data-path faults:"},
		"a populate lost": {without(populate), report.Failed, "populate: while allocating, qtrace counted"},
		"another loss":    {append(slices.Clone(events), &trace.Loss{Others: 1, Reason: "a full ring"}), report.Inconclusive, "The trace is incomplete"},
		"nothing":         {nil, report.Failed, "Failed: lazy, populate"},
	} {
		result := judge(b.Shape, []*scenario{&scenarios[0], &scenarios[1]}, outcomes, outcomes, c.events)
		var text strings.Builder
		err := result.WriteText(&text, false)
		if err != nil || result.Verdict() != c.want || result.OK != (c.want == report.Passed) || !strings.Contains(text.String(), c.text) {
			t.Errorf("%s: %v, %v; want %v and %q\n%s", what, result.Verdict(), err, c.want, c.text, &text)
		}
	}
}

// A reader that falls behind costs stacks, but none of the faults that open and close a window.
func TestCountsHoldWhileTheRingIsNearlyFull(t *testing.T) {
	need.Root(t)
	b := batch{Shape: Shape{1024, 4096}, Jobs: []job{{"lazy", "lazy"}, {"populate", "populate"}}, Self: []string{os.Args[0], childArgument}}
	// The reader stops until the command has ended. ECHILD says that it was reaped already.
	stall := sync.OnceFunc(func() {
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			err = unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
		}
	})
	outcomes, events, err := b.trace(t.Context(), probes.Options{RingBytes: 4 << 20, Delay: time.Microsecond, Tick: stall})
	if err != nil {
		t.Fatal(err)
	}
	if result := judge(b.Shape, []*scenario{&scenarios[0], &scenarios[1]}, outcomes, outcomes, events); !result.OK {
		var text strings.Builder
		t.Error(result.WriteText(&text, false), "\n", &text)
	}
}

func TestChildThatDies(t *testing.T) {
	b := batch{Shape: Shape{1, 64}, Jobs: []job{{"lazy", "lazy"}}}
	for self, want := range map[string]string{"false": "scenario lazy: exit status 1", "true": "without an answer"} {
		b.Self = []string{self}
		if _, err := b.run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
