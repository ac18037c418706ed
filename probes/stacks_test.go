package probes

import (
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"qtrace/internal/need"
	"qtrace/probes/internal/capture"
	"qtrace/test/guest"
	"qtrace/trace"
)

// traceUnread runs a command, and reads the ring only when the command has ended.
func traceUnread(t *testing.T, options Options, args ...string) (events []trace.Event) {
	t.Helper()
	output, stdout, err := os.Pipe()
	must(t, err)
	defer func() { must(t, output.Close()) }()
	s, err := Run(options, Command{Args: args, Stdout: stdout})
	must(t, err)
	must(t, stdout.Close())
	_, err = io.Copy(io.Discard, output)
	must(t, err)
	must(t, s.Stream(t.Context(), func(event trace.Event) {
		if fault, ok := event.(*trace.Fault); ok {
			event = new(*fault)
		}
		events = append(events, event)
	}))
	return events
}

func TestAFullRingShedsStacksInOrderOfNeed(t *testing.T) {
	need.Root(t)
	workload, err := guest.BuildWorkload("fullring", t.TempDir())
	must(t, err)
	var want []string
	for stage, sites := range [][]string{
		{"protect", "fail"},
		{"purge", "unmap"},
		{"fail", "map_too_much", "crash_child", "crash_child"},
		{""}, // the last failed call is reported without its stack
	} {
		want = append(want, sites...)
		var got []string
		var routineShed, warned bool
		var buffer trace.Range
		for _, event := range traceUnread(t, Options{RingBytes: 4 << 20}, workload, strconv.Itoa(stage+1)) {
			switch e := event.(type) {
			case *trace.Buffer:
				buffer = e.Range
			case *trace.Advise:
				if isFlood := e.Start == buffer.Start && e.Advice != trace.AdviceDontNeed; isFlood {
					routineShed = routineShed || e.Stack == nil
				} else if buffer.Contains(e.Start) {
					got = append(got, e.Stack.CallSite())
				}
			case *trace.Unmap:
				if buffer.Contains(e.Start) {
					got = append(got, e.Stack.CallSite())
				}
			case *trace.MapFailure:
				got = append(got, e.Stack.CallSite())
			case *trace.Process:
				if e.Origin == trace.OriginFork {
					got = append(got, e.Stack.CallSite())
				}
			case *trace.Signal:
				got = append(got, e.Stack.CallSite())
			case *trace.Notice:
				warned = warned || e.Warning && strings.Contains(e.Text, "no room for the stacks of some calls")
			case *trace.Loss:
				t.Errorf("stage %d lost events: %s", stage+1, e.Reason)
			}
		}
		if !routineShed {
			t.Errorf("stage %d did not fill the ring", stage+1)
		}
		if !slices.Equal(got, want) {
			t.Errorf("stage %d has the call sites %q, want %q", stage+1, got, want)
		}
		// The first stage sheds only routine stacks, and the second those of MADV_DONTFORK too.
		if warned != (stage > 0) {
			t.Errorf("stage %d: warned is %v", stage+1, warned)
		}
	}
}

func incompleteReasons(events []trace.Event) (reasons []string) {
	for _, notice := range capture.Only[*trace.Notice](events) {
		if notice.Incomplete {
			reasons = append(reasons, notice.Text)
		}
	}
	return reasons
}
