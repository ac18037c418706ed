package ledger

import (
	"iter"

	"github.com/google/btree"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// history holds the latest faults that a buffer named later may claim. Adding
// one only appends it. The work of sorting by address is put off until a name
// arrives, so a storm in a program that creates no buffers never pays for it.
type history struct {
	old, young generation
	// horizon is the serial number of the newest fault that has been given up.
	horizon uint64
}

// A generation is up to limits.History entries, which are given up together.
type generation struct {
	log    []pastFault
	sorted int // the entries before this have been applied to tree
	tree   *btree.BTreeG[historyKey]
}

// pastFault is a fault, or else says that the faults before it from address up
// to forgetTo were on memory that has since gone.
type pastFault struct {
	fault
	process  *Process
	owner    trace.BufferID // not a pointer, which would keep an ended buffer in memory
	serial   uint64
	forgetTo uint64
}

type historyKey struct {
	process, address uint64
	position         int
}

func (k historyKey) less(other historyKey) bool {
	if k.process != other.process {
		return k.process < other.process
	}
	return k.address < other.address || k.address == other.address && k.position < other.position
}

func (h *history) add(entry pastFault) {
	if len(h.young.log) == limits.History {
		if last := len(h.old.log) - 1; last >= 0 {
			h.horizon = max(h.horizon, h.old.log[last].serial)
		}
		// The old log is dropped, so forget entries that were not yet applied to it no longer matter.
		h.old, h.young = h.young, generation{log: h.old.log[:0]}
	}
	// Growing in steps would leave four times the log's size as garbage.
	if log := h.young.log; len(log) == cap(log) && len(log) >= limits.History/64 {
		h.young.log = append(make([]pastFault, 0, limits.History), log...)
	}
	h.young.log = append(h.young.log, entry)
}

// forget says that r has lost its pages, so no later buffer claims the faults on it so far.
func (h *history) forget(p *Process, r trace.Range) {
	if r.Empty() || p.Faults == 0 {
		return
	}
	if h.old.sorted == len(h.old.log) && h.young.sorted == len(h.young.log) {
		h.old.remove(p, r, nil)
		h.young.remove(p, r, nil)
		return
	}
	var serial uint64
	if last := len(h.young.log) - 1; last >= 0 {
		serial = h.young.log[last].serial
	}
	h.add(pastFault{fault: fault{address: r.Start}, process: p, serial: serial, forgetTo: r.End})
}

// take removes and yields the faults of p in r.
func (h *history) take(p *Process, r trace.Range) iter.Seq[*pastFault] {
	return func(yield func(*pastFault) bool) {
		h.old.catchUp(nil)
		h.young.catchUp(&h.old)
		more := true
		visit := func(past *pastFault) { more = more && yield(past) }
		h.old.remove(p, r, visit)
		h.young.remove(p, r, visit)
	}
}

// restore puts back the faults that owner took, none of which is older than since.
func (h *history) restore(owner trace.BufferID, since uint64, visit func(*pastFault)) {
	for _, g := range [...]*generation{&h.young, &h.old} {
		for i := len(g.log) - 1; i >= 0 && g.log[i].serial >= since; i-- {
			if past := &g.log[i]; past.owner == owner {
				visit(past)
				if i < g.sorted {
					g.insert(i)
				}
			}
		}
	}
}

func (g *generation) catchUp(older *generation) {
	for ; g.sorted < len(g.log); g.sorted++ {
		entry := &g.log[g.sorted]
		if entry.forgetTo == 0 {
			g.insert(g.sorted)
			continue
		}
		gone := trace.Range{Start: entry.address, End: entry.forgetTo}
		g.remove(entry.process, gone, nil)
		if older != nil {
			older.remove(entry.process, gone, nil)
		}
	}
}

func (g *generation) insert(position int) {
	if g.tree == nil {
		g.tree = btree.NewG(16, historyKey.less)
	}
	entry := &g.log[position]
	g.tree.ReplaceOrInsert(historyKey{entry.process.serial, entry.address, position})
}

func (g *generation) remove(p *Process, r trace.Range, visit func(*pastFault)) {
	if g.tree == nil || g.tree.Len() == 0 {
		return
	}
	var keys []historyKey
	g.tree.AscendRange(historyKey{p.serial, r.Start, 0}, historyKey{p.serial, r.End, 0}, func(key historyKey) bool {
		keys = append(keys, key)
		return true
	})
	for _, key := range keys {
		g.tree.Delete(key)
		if visit != nil {
			visit(&g.log[key.position])
		}
	}
}
