package ledger

import (
	"slices"
	"testing"

	"qtrace/report"
	"qtrace/trace"
)

func TestReleasedBufferLeavesEveryIndex(t *testing.T) {
	l := New(report.Scope{}, false)
	head, ring := trace.Header{PID: 1}, trace.Range{Start: 0x1000, End: 0x2000}
	l.Add(&trace.Buffer{Header: head, Range: ring, ID: 1, Kind: trace.KindSQ, Source: trace.SourceAnnounced})
	l.Add(&trace.Buffer{Header: head, Range: ring, ID: 2, Kind: trace.KindSQ, Backing: trace.BackingPinned})
	for id, live := range []int{1, 0} {
		l.Add(&trace.Release{Header: head, ID: trace.BufferID(id + 1)})
		p := l.Process(1)
		if ids, listed := len(l.byID), len(slices.Collect(p.LiveBuffers)); ids != live || listed != live {
			t.Errorf("%d ids and %d live buffers; want %d", ids, listed, live)
		}
		if indexed := len(slices.Collect(p.Buffers.Within(ring))); indexed != live {
			t.Errorf("%d buffers at the address; want %d", indexed, live)
		}
	}
}
