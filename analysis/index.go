package analysis

import (
	"cmp"
	"iter"

	"qtrace/trace"
)

// index finds the narrowest buffer at an address among buffers that may
// overlap in any way. It is a treap ordered by start, in which each subtree
// knows its highest end and its best claim, so that a search leaves out every
// subtree that cannot win. The zero value is empty.
type index struct {
	root *piece
}

// A piece is a stretch of one buffer, and a node of an index.
type piece struct {
	trace.Range
	left, right *piece
	leftEnd     uint64 // the highest in the left subtree
	highestEnd  uint64
	claim, best claim

	buffer *buffer
	drop   *drop // set in the index of dropped pages
}

// A claim ranks the buffers at one address: the narrowest wins, among equals a
// queue buffer, and among those the newest.
type claim struct {
	width, tie uint64
}

func claimOf(b *buffer) claim {
	tie := ^b.serial
	if b.id.Kind.IsQueue() {
		tie &^= 1 << 63
	}
	return claim{b.Bytes(), tie}
}

func (c claim) beats(other claim) bool {
	return c.width < other.width || c.width == other.width && c.tie < other.tie
}

// before puts the better of two pieces with one start on the right, where a search looks first.
func (n *piece) before(other *piece) bool {
	if n.Start != other.Start {
		return n.Start < other.Start
	}
	return cmp.Or(cmp.Compare(other.End, n.End), cmp.Compare(other.claim.tie, n.claim.tie)) < 0
}

// priority is a hash, which balances the tree as well as chance would, and the same way each time.
func (n *piece) priority() uint64 {
	hash := (n.claim.tie*0x9e3779b97f4a7c15 ^ n.Start) * 0xbf58476d1ce4e5b9
	return (hash ^ hash>>31) * 0x94d049bb133111eb
}

func (n *piece) refresh() *piece {
	n.leftEnd, n.highestEnd, n.best = 0, n.End, n.claim
	if n.left != nil {
		n.leftEnd = n.left.highestEnd
	}
	for _, child := range [...]*piece{n.left, n.right} {
		if child == nil {
			continue
		}
		n.highestEnd = max(n.highestEnd, child.highestEnd)
		if child.best.beats(n.best) {
			n.best = child.best
		}
	}
	return n
}

func (x *index) empty() bool { return x.root == nil }

// insert adds the stretch r of b, which must not be there yet.
func (x *index) insert(b *buffer, r trace.Range) *piece {
	fresh := &piece{Range: r, claim: claimOf(b), buffer: b}
	x.root = x.root.with(fresh, fresh.priority())
	return fresh
}

func (x *index) remove(old *piece) {
	x.root = x.root.without(old)
	old.left, old.right = nil, nil
}

func (n *piece) with(fresh *piece, priority uint64) *piece {
	switch {
	case n == nil || priority > n.priority():
		fresh.left, fresh.right = n.split(fresh)
		return fresh.refresh()
	case fresh.before(n):
		n.left = n.left.with(fresh, priority)
	default:
		n.right = n.right.with(fresh, priority)
	}
	return n.refresh()
}

func (n *piece) without(old *piece) *piece {
	switch {
	case n == nil:
		return nil
	case n == old:
		return join(n.left, n.right)
	case old.before(n):
		n.left = n.left.without(old)
	default:
		n.right = n.right.without(old)
	}
	return n.refresh()
}

func (n *piece) split(at *piece) (below, above *piece) {
	if n == nil {
		return nil, nil
	}
	if n.before(at) {
		n.right, above = n.right.split(at)
		return n.refresh(), above
	}
	below, n.left = n.left.split(at)
	return below, n.refresh()
}

func join(below, above *piece) *piece {
	switch {
	case below == nil:
		return above
	case above == nil:
		return below
	case below.priority() > above.priority():
		below.right = join(below.right, above)
		return below.refresh()
	}
	above.left = join(below, above.left)
	return above.refresh()
}

// at returns the piece with the best claim to address, or nil.
func (x *index) at(address uint64) *piece {
	// Buffers seldom overlap, and then it is the last one to start at or below the address.
	var last *piece
	var reach uint64 // the highest end of those before it
	for n := x.root; n != nil; {
		if n.Start > address {
			n = n.left
			continue
		}
		if last != nil {
			reach = max(reach, last.End)
		}
		last, reach, n = n, max(reach, n.leftEnd), n.right
	}
	if reach > address {
		return x.root.search(address, nil)
	}
	if last == nil || last.End <= address {
		return nil
	}
	return last
}

func (x *index) bufferAt(address uint64) *buffer {
	if n := x.at(address); n != nil {
		return n.buffer
	}
	return nil
}

func (n *piece) search(address uint64, found *piece) *piece {
	for ; n != nil && n.highestEnd > address && (found == nil || n.best.beats(found.claim)); n = n.left {
		if n.Start > address {
			continue
		}
		found = n.right.search(address, found)
		if address < n.End && (found == nil || n.claim.beats(found.claim)) {
			found = n
		}
		// Whatever starts further down and reaches the address is wider.
		if found != nil && address-n.Start >= found.claim.width {
			break
		}
	}
	return found
}

// within yields, by start, the pieces that share an address with r. The index
// must not change meanwhile.
func (x *index) within(r trace.Range) iter.Seq[*piece] {
	return func(yield func(*piece) bool) {
		if !r.Empty() {
			x.root.walk(r, yield)
		}
	}
}

// first returns the lowest piece that shares an address with r, or nil.
func (x *index) first(r trace.Range) *piece {
	for n := range x.within(r) {
		return n
	}
	return nil
}

func (n *piece) walk(r trace.Range, yield func(*piece) bool) bool {
	for ; n != nil && n.highestEnd > r.Start; n = n.right {
		if !n.left.walk(r, yield) || n.Start >= r.End || n.End > r.Start && !yield(n) {
			return false
		}
	}
	return true
}
