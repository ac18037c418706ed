package test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// faultTable counts data-path faults by the name of their place, then by verb.
type faultTable map[string]map[string]int

func (table faultTable) add(place, verb string, faults int) {
	if table[place] == nil {
		table[place] = map[string]int{}
	}
	if faults != 0 {
		table[place][verb] += faults
	}
}

func (table faultTable) addBuffer(place string, b jsonBuffer) {
	direct := b.Faults.Datapath
	for verb, faults := range b.Verbs {
		table.add(place, verb, faults)
		direct -= faults
	}
	table.add(place, noVerb, direct)
}

func sameAs[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// confirm checks that a report is complete, names exactly the rings that the
// driver knows, and has each fault of the testimony in its verb and its buffer.
func (w testimony) confirm(t testing.TB, r *jsonReport) {
	t.Helper()
	if !r.Complete || r.CommandStatus > 0 {
		t.Errorf("the command's status is %d, and the report is incomplete for %q", r.CommandStatus, r.Incomplete)
	}
	w.confirmVerbs(t, r)

	want, got := faultTable{}, faultTable{}
	for _, ring := range w.rings {
		want.add(ring.String(), noVerb, 0)
	}
	for _, f := range w.faults {
		if f.ring != nil {
			want.add(f.ring.String(), f.verb, 1)
		}
	}
	for _, b := range r.Buffers {
		switch {
		case b.Backing == "mapped":
			if !slices.Contains(w.maps[b.PID], b.extent()) || b.Faults.Datapath != 0 {
				t.Errorf("%s, with %d faults, is none of the mappings %x", b.ring(), b.Faults.Datapath, w.maps[b.PID])
			}
		case b.Source == "kernel" && b.Device != "rxe0":
			got.addBuffer(b.ring().String(), b)
		}
	}
	sameAs(t, "rings and their faults", want, got)
	w.confirmArrays(t, r)
}

func (w testimony) confirmVerbs(t testing.TB, r *jsonReport) {
	t.Helper()
	verbs := maps.Clone(r.Verbs)
	maps.DeleteFunc(verbs, func(_ string, faults int) bool { return faults == 0 })
	sameAs(t, "faults by verb", w.perVerb, verbs)
}

// arrayOf returns the wrid array that holds a fault, if it belongs to the queue
// that the workload was posting to.
func (r *jsonReport) arrayOf(f seenFault) (jsonBuffer, bool) {
	for _, b := range r.Buffers {
		if b.Kind == "wrid" && b.extent().holds(f.address) && f.on.admits(b.object()) {
			return b, true
		}
	}
	return jsonBuffer{}, false
}

// confirmArrays checks that an inferred array has only faults of its own queue.
func (w testimony) confirmArrays(t testing.TB, r *jsonReport) {
	t.Helper()
	want, got := faultTable{}, faultTable{}
	for _, b := range r.ofKind("wrid") {
		if b.Source != "inferred" || b.Pinned {
			t.Errorf("%s has source %s and pinned %t", b.ring(), b.Source, b.Pinned)
		}
		place := fmt.Sprint(b.object())
		want.add(place, noVerb, 0)
		got.addBuffer(place, b)
	}
	for _, f := range w.faults {
		if b, ok := r.arrayOf(f); ok && f.ring == nil {
			want.add(fmt.Sprint(b.object()), f.verb, 1)
		}
	}
	sameAs(t, "faults on wrid arrays", want, got)
}

// confirmHeapIsNamed is for workloads whose verbs touch no anonymous memory but
// the provider's own. In each process, 95% of those faults must be on an array.
func (w testimony) confirmHeapIsNamed(t testing.TB, r *jsonReport) {
	t.Helper()
	heap, unnamed := map[int]int{}, map[int][]seenFault{}
	for _, f := range w.faults {
		if f.ring == nil && !f.inFile {
			heap[f.on.PID]++
			if _, ok := r.arrayOf(f); !ok {
				unnamed[f.on.PID] = append(unnamed[f.on.PID], f)
			}
		}
	}
	if len(heap) == 0 {
		t.Error("no workload faulted on its heap, so there was nothing to name")
	}
	for pid, missed := range unnamed {
		if 100*len(missed) > 5*heap[pid] {
			t.Errorf("%d of %d heap faults are on no wrid array; the first is at %#x, in %s on %v",
				len(missed), heap[pid], missed[0].address, missed[0].verb, missed[0].on)
		}
	}
}

// confirmMapsAreNamed checks that every mapping of a uverbs file is a buffer.
func (w testimony) confirmMapsAreNamed(t testing.TB, r *jsonReport) {
	t.Helper()
	for pid, extents := range w.maps {
		for _, e := range extents {
			if !slices.ContainsFunc(r.Buffers, func(b jsonBuffer) bool { return b.PID == pid && b.extent() == e }) {
				t.Errorf("no buffer for the mapping %#x+%d of process %d", e.Address, e.Bytes, pid)
			}
		}
	}
}

// confirmed traces witnessed workloads that must succeed, and confirms the report.
func (l *lab) confirmed(flags, command string) (*jsonReport, testimony) {
	l.t.Helper()
	r, result := l.trace(flags, witnessed+command)
	if result.Status != 0 {
		l.t.Fatalf("qtrace run %s -- %s: %s", flags, command, result)
	}
	w := l.testimony()
	w.confirm(l.t, r)
	return r, w
}
