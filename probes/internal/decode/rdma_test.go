package decode_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"qtrace/probes/internal/capture"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

// The stand-in driver lists its rings as "ring DEVICE OBJECT NUMBER KIND ADDRESS BYTES".
func TestRingsEqualTheDriversList(t *testing.T) {
	for _, name := range []string{"lap", "lap-attach"} {
		run, events := replay(t, name)
		live := map[trace.BufferID]*trace.Buffer{}
		var got, want []string
		for _, b := range capture.Only[*trace.Buffer](events) {
			delete(live, b.Replaces)
			live[b.ID] = b
			equal(t, "found before the trace", run.Attached != 0, b.Found)
		}
		for _, b := range live {
			if b.Source == trace.SourceKernel && b.Kind != trace.KindUAR && b.Kind != trace.KindMR {
				got = append(got, fmt.Sprint(b.Device, " ", b.Object, b.Number, b.Kind, b.Start, b.Bytes()))
			}
		}
		for _, w := range run.Lines("ring") {
			if w[4] != "mr" {
				want = append(want, fmt.Sprint(w[1], " ", w[2], " ", number(t, w[3]), " ", w[4], " ", number(t, w[5]), number(t, w[6])))
			}
		}
		slices.Sort(got)
		slices.Sort(want)
		if equal(t, name, want, got); len(want) < 16 {
			t.Errorf("%s: the driver listed only %d rings", name, len(want))
		}

		// The workload destroys its queues, and keeps its contexts and registrations.
		for _, release := range capture.Only[*trace.Release](events) {
			delete(live, release.ID)
		}
		for _, b := range live {
			if slices.Contains([]trace.Object{trace.ObjectCQ, trace.ObjectQP, trace.ObjectSRQ}, b.Object) {
				t.Errorf("%s: the %s of %s %s %d was not released", name, b.Kind, b.Device, b.Object, b.Number)
			}
		}
	}
}

func TestFaultsWithoutTheirStacksMakeTheTraceIncomplete(t *testing.T) {
	events := capture.Load(t, "lap").Replay(t, func(r kernel.Record) kernel.Record {
		if r.Head().Type == kernel.RecordFault {
			r.Head().Flags = 0
		}
		return r
	})
	equal(t, "notices", 1, notices(events, true, "verbs are unknown"))
}

func TestAMissingRDMAGroupMattersOnlyToRDMAPrograms(t *testing.T) {
	for name, want := range map[string]bool{"lap": true, "lap-attach": true, "causes": false} {
		run := capture.Load(t, name)
		run.Groups = []kernel.GroupState{{Group: &kernel.Group{Name: "rdma-pins", Sees: "pins", RDMA: true}, Err: errors.New("refused")}}
		equal(t, name+" is incomplete", want, notices(run.Replay(t), true, "cannot be seen, because the hook group rdma-pins is missing: refused") > 0)
	}
}
