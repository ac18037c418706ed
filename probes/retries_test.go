package probes

import (
	"slices"
	"testing"

	"qtrace/internal/need"
	"qtrace/probes/internal/capture"
	"qtrace/test/guest"
	"qtrace/trace"
)

func TestRetriesOfDoForkLeaveRoomForTheStacksOfFaults(t *testing.T) {
	need.Root(t)
	workload, err := guest.BuildWorkload("retries", t.TempDir())
	must(t, err)
	events := traceUnread(t, Options{RingBytes: 4 << 20}, workload)
	rings, calls := capture.Only[*trace.Buffer](events), capture.Only[*trace.Advise](events)
	if len(rings) != 1 || len(calls) < 2000 || calls[len(calls)-1].Stack != nil {
		t.Fatalf("want one ring and more calls than have room for a stack, got %d and %d", len(rings), len(calls))
	}
	if !slices.ContainsFunc(capture.Only[*trace.Fault](events), func(f *trace.Fault) bool { return rings[0].Contains(f.Address) && f.Stack != nil }) {
		t.Error("the fault on the ring has no stack")
	}
}
