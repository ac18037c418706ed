package ledger

import (
	"iter"
	"slices"

	"github.com/google/btree"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// history holds the latest faults that a buffer named later may claim. Adding
// one only appends it. The work of sorting by address is put off until a name
// arrives, so a storm in a program that creates no buffers never pays for it.
type history struct {
	generations []generation // oldest first
	unsorted    bool         // some entries have not been applied to their tree
	// horizon is the serial number of the newest fault that has been given up.
	horizon uint64
}

const (
	fullGenerations = 8
	generationSize  = limits.History / fullGenerations
)

// A generation is up to generationSize entries, which are given up together.
type generation struct {
	log    []pastFault
	sorted int // the entries before this have been applied to tree
	tree   *btree.BTreeG[historyKey]
	// newest is the highest serial number of a process in tree, which saves a new process the search.
	newest uint64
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

func (h *history) young() *generation { return &h.generations[len(h.generations)-1] }

func (h *history) add(entry pastFault) {
	switch {
	case len(h.generations) == 0:
		h.generations = []generation{{}}
	case len(h.young().log) < generationSize:
	case len(h.generations) <= fullGenerations:
		h.generations = append(h.generations, generation{log: make([]pastFault, 0, generationSize)})
	default:
		// The oldest log is dropped, so forget entries that were not yet applied to it no longer matter.
		oldest := h.generations[0].log
		h.horizon = max(h.horizon, oldest[len(oldest)-1].serial)
		h.generations = append(slices.Delete(h.generations, 0, 1), generation{log: oldest[:0]})
	}
	young := h.young()
	young.log = append(young.log, entry)
	h.unsorted = true
}

// forget says that r has lost its pages, so no later buffer claims the faults on it so far.
func (h *history) forget(p *Process, r trace.Range) {
	if r.Empty() || p.Faults == 0 {
		return
	}
	if !h.unsorted {
		removeFrom(h.generations, p, r, nil)
		return
	}
	log := h.young().log
	h.add(pastFault{fault: fault{address: r.Start}, process: p, serial: log[len(log)-1].serial, forgetTo: r.End})
}

// take removes and yields the faults of p in r.
func (h *history) take(p *Process, r trace.Range) iter.Seq[*pastFault] {
	return func(yield func(*pastFault) bool) {
		h.catchUp()
		more := true
		removeFrom(h.generations, p, r, func(past *pastFault) { more = more && yield(past) })
	}
}

// restore puts back the faults that owner took, none of which is older than since.
func (h *history) restore(owner trace.BufferID, since uint64, visit func(*pastFault)) {
	for age := range slices.Backward(h.generations) {
		g := &h.generations[age]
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

func (h *history) catchUp() {
	for age := range h.generations {
		for g := &h.generations[age]; g.sorted < len(g.log); g.sorted++ {
			if entry := &g.log[g.sorted]; entry.forgetTo == 0 {
				g.insert(g.sorted)
			} else {
				removeFrom(h.generations[:age+1], entry.process, trace.Range{Start: entry.address, End: entry.forgetTo}, nil)
			}
		}
	}
	h.unsorted = false
}

func removeFrom(generations []generation, p *Process, r trace.Range, visit func(*pastFault)) {
	for age := range generations {
		generations[age].remove(p, r, visit)
	}
}

func (g *generation) insert(position int) {
	if g.tree == nil {
		g.tree = btree.NewG(16, historyKey.less)
	}
	entry := &g.log[position]
	g.newest = max(g.newest, entry.process.serial)
	g.tree.ReplaceOrInsert(historyKey{entry.process.serial, entry.address, position})
}

func (g *generation) remove(p *Process, r trace.Range, visit func(*pastFault)) {
	if g.tree == nil || g.tree.Len() == 0 || p.serial > g.newest {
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
