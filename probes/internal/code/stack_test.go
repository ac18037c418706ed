package code_test

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"qtrace/probes/internal/capture"
	"qtrace/trace"
)

// The workload lists the faults in each verb, from a perf event of its own, as "window VERB DEVICE OBJECT NUMBER FAULTS ADDRESS...".
func TestVerbsAndCallSitesEqualTheWorkloadsAccount(t *testing.T) {
	callers := map[string]string{
		"post_send": "fill_send_queue", "post_recv": "fill_receive_queue", "post_srq_recv": "fill_shared_queue", "poll_cq": "poll_once",
	}
	for _, name := range []string{"lap", "lap-attach"} {
		run := capture.Load(t, name)
		want, got := map[string]string{}, map[string]string{}
		for _, window := range run.Lines("window") {
			for _, address := range window[6:] {
				want[address] = window[1] + " in " + callers[window[1]]
			}
		}
		for _, f := range capture.Only[*trace.Fault](run.Replay(t)) {
			if f.Verb != trace.VerbNone {
				got[fmt.Sprintf("%#x", f.Address)] = f.Verb.String() + " in " + f.Stack.CallSite()
			}
		}
		if len(want) == 0 || !maps.Equal(want, got) {
			t.Errorf("%s:\n got %v\nwant %v", name, got, want)
		}
	}
}

func TestCallSitesAreTheApplicationsFrames(t *testing.T) {
	for name, want := range map[string][]string{
		"spill":         {"fork in spill", "signal in spill"},
		"memlock-limit": {"failed pin in memlock_limit"},
		"stale-munmap":  {"unmap in free_by_munmap"},
	} {
		var got []string
		for _, event := range capture.Load(t, name).Replay(t) {
			switch e := event.(type) {
			case *trace.Process:
				got = append(got, "fork in "+e.Stack.CallSite())
			case *trace.Signal:
				got = append(got, "signal in "+e.Stack.CallSite())
			case *trace.Pin:
				got = append(got, "failed pin in "+e.Stack.CallSite())
			case *trace.Unmap:
				got = append(got, "unmap in "+e.Stack.CallSite())
			case *trace.Buffer:
				if file := path.Base(e.Stack.Frames[e.Stack.Site].File); e.Kind == trace.KindMR && file != "pitfalls" {
					t.Errorf("%s: a registration's call site is in %s", name, file)
				}
			}
		}
		for _, site := range want {
			if !slices.Contains(got, site) {
				t.Errorf("%s has no %s: %q", name, site, got)
			}
		}
	}
}

// A provider that clears a ring while it creates the queue is in a control call, and in no verb.
func TestFaultsWhileCreatingAreControl(t *testing.T) {
	control := 0
	for _, f := range capture.Only[*trace.Fault](capture.Load(t, "lap").Replay(t)) {
		creating := f.Stack != nil && slices.ContainsFunc(f.Stack.Frames, func(frame trace.Frame) bool {
			return strings.HasPrefix(frame.Function, "ibv_create_")
		})
		if creating {
			control++
		}
		if creating && !f.Control || f.Control && f.Verb != trace.VerbNone {
			t.Errorf("control is %v and the verb %q in %v", f.Control, f.Verb, f.Stack.Frames)
		}
	}
	if control == 0 {
		t.Error("no fault happened while a queue was created")
	}
}

func TestEqualStacksAreShared(t *testing.T) {
	stacks, faults := map[string]*trace.Stack{}, 0
	for _, f := range capture.Only[*trace.Fault](capture.Load(t, "lap").Replay(t)) {
		if f.Stack == nil {
			continue
		}
		key := fmt.Sprintf("%#v", *f.Stack)
		if known := stacks[key]; known != nil && known != f.Stack {
			t.Fatalf("two copies of %v", f.Stack.Frames)
		}
		stacks[key] = f.Stack
		faults++
	}
	if len(stacks) == faults {
		t.Error("no stack occurs twice")
	}
}
