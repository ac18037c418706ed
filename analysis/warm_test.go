package analysis

import (
	"strings"
	"testing"

	"qtrace/report"
	"qtrace/trace"
)

// coldRingReport is that of a process with one cold ring, and of the events that follow.
func coldRingReport(pid int, comm string, ring trace.Buffer, more ...trace.Event) *report.Report {
	head := trace.Header{PID: pid}
	ring.Header, ring.ID, ring.Range = head, 1, trace.Range{Start: 0x10000, End: 0x18000}
	a := New(Options{})
	for _, event := range append([]trace.Event{
		&trace.Start{Mode: trace.ModeAttach, Rank: pid}, &trace.Process{Header: head, Comm: comm}, &ring,
		&trace.Residency{Header: head, ID: 1, Pages: 8, Cold: 8},
	}, more...) {
		a.Add(event)
	}
	return a.Report()
}

func TestFixesOfferWarmFirst(t *testing.T) {
	head, sq := trace.Header{PID: 812}, trace.Buffer{Kind: trace.KindSQ}
	fault := &trace.Fault{Header: head, Address: 0x10000, Cause: trace.CauseFirstTouch, Verb: trace.VerbPostSend}
	for _, c := range []struct {
		want string
		r    *report.Report
	}{
		{"`sudo qtrace warm -p 812` cures it for now; map", coldRingReport(812, "app", sq)},
		{"`sudo qtrace warm -p 812` cures it for now; map", coldRingReport(812, "app", sq, fault)},
		{"`sudo qtrace warm -p 812 --kind devx` ", coldRingReport(812, "app", trace.Buffer{Kind: trace.KindQueue, Object: trace.ObjectDEVX})},
		{"`sudo qtrace warm -p 812 --kind mr` ", coldRingReport(812, "app", trace.Buffer{Kind: trace.KindMR}, fault)},
		{"`sudo qtrace warm --name app`, or run --warm, ", coldRingReport(812, "app", sq, fault, &trace.Exit{Header: head})},
		{"`sudo qtrace warm -p PID`", coldRingReport(812, "a;$(reboot)", sq, fault, &trace.Exit{Header: head})},
		{"map the ring", coldRingReport(812, "app", sq, &trace.Warming{}, fault)},
		{"write to every page", coldRingReport(812, "app", sq, &trace.Fault{Header: head, Address: 0x90000, Verb: trace.VerbPostSend})},
	} {
		if len(c.r.Findings) == 0 || !strings.HasPrefix(c.r.Findings[0].Fix, c.want) {
			t.Errorf("want a fix that starts with %q: %+v", c.want, c.r.Findings)
		}
	}
	if merged := report.Merge(coldRingReport(1, "app", sq), coldRingReport(2, "app", sq)); len(merged.Findings) != 1 {
		t.Errorf("the ids in their fixes keep two ranks' findings apart: %+v", merged.Findings)
	}
}

func TestWarmingInAReport(t *testing.T) {
	head, sq := trace.Header{PID: 1}, trace.Buffer{Kind: trace.KindSQ}
	warmed := coldRingReport(1, "app", sq, &trace.Warming{},
		&trace.Warm{Header: head, ID: 1, Warmed: 5, Added: 5 << 12, Left: []trace.ColdPages{{Reason: trace.ColdMaxBytes, Pages: 3}}},
		&trace.Warm{Header: head, ID: 1, Warmed: 8, Added: 8 << 12, AfterFork: true})
	if w, b := warmed.Warming, warmed.Buffers[0]; w.Pages != 13 || w.AddedBytes != 13<<12 || len(w.Left) != 0 || b.Warmed != 13 || len(warmed.Findings) != 0 {
		t.Errorf("got %+v, %+v and %+v", w, b, warmed.Findings)
	}
	dry := coldRingReport(1, "app", sq, &trace.Warming{DryRun: true}, &trace.Warm{Header: head, ID: 1, Warmed: 8})
	if dry.Warmed() || dry.Buffers[0].Residency.Cold != 8 {
		t.Errorf("a dry run counts as warming: %+v", dry.Buffers[0].Residency)
	}
	plain := coldRingReport(2, "app", sq)
	if merged := report.Merge(plain, dry, warmed, dry); plain.Warmed() || !merged.Warmed() || merged.Warming.Pages != 13 {
		t.Errorf("merged: %+v", merged.Warming)
	}
}
