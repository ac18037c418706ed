package harness

import (
	"fmt"
	"maps"
	"slices"
	"testing"
)

// FaultTable counts data-path faults by the name of their place, then by verb.
type FaultTable map[string]map[string]int

// Add counts faults. With none, it still lists the place.
func (table FaultTable) Add(place, verb string, faults int) {
	if table[place] == nil {
		table[place] = map[string]int{}
	}
	if faults != 0 {
		table[place][verb] += faults
	}
}

// AddBuffer counts a buffer's data-path faults.
func (table FaultTable) AddBuffer(place string, b Buffer) {
	direct := b.Faults.Datapath
	for verb, faults := range b.Verbs {
		table.Add(place, verb, faults)
		direct -= faults
	}
	table.Add(place, NoVerb, direct)
}

// Check checks that a report is complete, names exactly the rings that the
// driver knows, and has each fault of the witness in its verb and its buffer.
func (w Witness) Check(t testing.TB, r *Report) {
	t.Helper()
	if !r.Complete || r.CommandStatus > 0 {
		t.Errorf("the command's status is %d, and the report is incomplete for %q", r.CommandStatus, r.Incomplete)
	}
	w.CheckVerbs(t, r)

	want, got := FaultTable{}, FaultTable{}
	for _, ring := range w.Rings {
		want.Add(ring.String(), NoVerb, 0)
	}
	for _, f := range w.Faults {
		if f.Ring != nil {
			want.Add(f.Ring.String(), f.Verb, 1)
		}
	}
	for _, b := range r.Buffers {
		switch {
		case b.Backing == "mapped":
			if !slices.Contains(w.Maps[b.PID], b.Extent()) || b.Faults.Datapath != 0 {
				t.Errorf("%s, with %d faults, is none of the mappings %x", b.Ring(), b.Faults.Datapath, w.Maps[b.PID])
			}
		case b.Source == "kernel" && b.Device != "rxe0":
			got.AddBuffer(b.Ring().String(), b)
		}
	}
	Equal(t, "rings and their faults", want, got)
	w.checkArrays(t, r)
}

// CheckVerbs checks the faults of each verb against getrusage.
func (w Witness) CheckVerbs(t testing.TB, r *Report) {
	t.Helper()
	verbs := maps.Clone(r.Verbs)
	maps.DeleteFunc(verbs, func(_ string, faults int) bool { return faults == 0 })
	Equal(t, "faults by verb", w.PerVerb, verbs)
}

// arrayOf returns the wrid array that holds a fault, if it belongs to the queue
// that the workload was posting to.
func (r *Report) arrayOf(f Fault) (Buffer, bool) {
	for _, b := range r.Buffers {
		if b.Kind == "wrid" && b.Extent().Contains(f.address) && f.on.matches(b.Owner()) {
			return b, true
		}
	}
	return Buffer{}, false
}

// checkArrays checks that an inferred array has only faults of its own queue.
func (w Witness) checkArrays(t testing.TB, r *Report) {
	t.Helper()
	want, got := FaultTable{}, FaultTable{}
	for _, b := range r.OfKind("wrid") {
		if b.Source != "inferred" || b.Pinned {
			t.Errorf("%s has source %s and pinned %t", b.Ring(), b.Source, b.Pinned)
		}
		place := fmt.Sprint(b.Owner())
		want.Add(place, NoVerb, 0)
		got.AddBuffer(place, b)
	}
	for _, f := range w.Faults {
		if b, ok := r.arrayOf(f); ok && f.Ring == nil {
			want.Add(fmt.Sprint(b.Owner()), f.Verb, 1)
		}
	}
	Equal(t, "faults on wrid arrays", want, got)
}

// CheckHeapIsNamed is for workloads whose verbs touch no anonymous memory but
// the provider's own. In each process, 95% of those faults must be on an array.
func (w Witness) CheckHeapIsNamed(t testing.TB, r *Report) {
	t.Helper()
	heap, unnamed := map[int]int{}, map[int][]Fault{}
	for _, f := range w.Faults {
		if f.Ring == nil && !f.inFile {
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
				len(missed), heap[pid], missed[0].address, missed[0].Verb, missed[0].on)
		}
	}
}

// CheckMapsAreNamed checks that every mapping of a uverbs file is a buffer.
func (w Witness) CheckMapsAreNamed(t testing.TB, r *Report) {
	t.Helper()
	for pid, extents := range w.Maps {
		for _, e := range extents {
			if !slices.ContainsFunc(r.Buffers, func(b Buffer) bool { return b.PID == pid && b.Extent() == e }) {
				t.Errorf("no buffer for the mapping %#x+%d of process %d", e.Address, e.Bytes, pid)
			}
		}
	}
}

// TraceWitnessed traces witnessed workloads that must succeed, and checks the report.
func (g *Guest) TraceWitnessed(flags, command string) (*Report, Witness) {
	g.T.Helper()
	r, result := g.Trace(flags, Witnessed+command)
	if result.Status != 0 {
		g.T.Fatalf("qtrace run %s -- %s: %s", flags, command, result)
	}
	w := g.ReadWitness()
	w.Check(g.T, r)
	return r, w
}
