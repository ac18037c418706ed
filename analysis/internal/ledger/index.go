package ledger

import (
	"cmp"
	"iter"

	"qtrace/trace"
)

// Index finds the narrowest buffer at an address among buffers that may
// overlap in any way. It is a treap ordered by start, in which each subtree
// knows its highest end and its best precedence, so that a search leaves out every
// subtree that cannot win. The zero value is empty.
type Index struct {
	root *Piece
}

// A Piece is a range of one buffer, and a node of an index.
type Piece struct {
	trace.Range
	left, right      *Piece
	leftEnd          uint64 // the highest in the left subtree
	highestEnd       uint64
	precedence, best precedence

	Buffer *Buffer
}

// A precedence orders the buffers at one address: the narrowest wins, among equals a
// queue buffer, and among those the newest.
type precedence struct {
	width, tie uint64
}

func precedenceOf(b *Buffer) precedence {
	tie := ^b.Serial
	if b.ID.Kind.IsQueue() {
		tie &^= 1 << 63
	}
	return precedence{b.Bytes(), tie}
}

func (c precedence) beats(other precedence) bool {
	return c.width < other.width || c.width == other.width && c.tie < other.tie
}

// before puts the better of two pieces with one start on the right, where a search looks first.
func (n *Piece) before(other *Piece) bool {
	if n.Start != other.Start {
		return n.Start < other.Start
	}
	return cmp.Or(cmp.Compare(other.End, n.End), cmp.Compare(other.precedence.tie, n.precedence.tie)) < 0
}

// priority is a hash, which balances the tree as well as chance would, and the same way each time.
func (n *Piece) priority() uint64 {
	hash := (n.precedence.tie*0x9e3779b97f4a7c15 ^ n.Start) * 0xbf58476d1ce4e5b9
	return (hash ^ hash>>31) * 0x94d049bb133111eb
}

func (n *Piece) refresh() *Piece {
	n.leftEnd, n.highestEnd, n.best = 0, n.End, n.precedence
	if n.left != nil {
		n.leftEnd = n.left.highestEnd
	}
	for _, child := range [...]*Piece{n.left, n.right} {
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

// Insert adds the range r of b, which must not be there yet.
func (x *Index) Insert(b *Buffer, r trace.Range) *Piece {
	fresh := &Piece{Range: r, precedence: precedenceOf(b), Buffer: b}
	x.root = x.root.with(fresh, fresh.priority())
	return fresh
}

// Remove takes out a piece that Insert returned.
func (x *Index) Remove(old *Piece) {
	x.root = x.root.without(old)
	old.left, old.right = nil, nil
}

func (n *Piece) with(fresh *Piece, priority uint64) *Piece {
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

func (n *Piece) without(old *Piece) *Piece {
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

func (n *Piece) split(at *Piece) (below, above *Piece) {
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

func join(below, above *Piece) *Piece {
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

// At returns the piece with the best precedence to address, or nil.
func (x *Index) At(address uint64) *Piece {
	// Buffers seldom overlap, and then it is the last one to start at or below the address.
	var last *Piece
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

// BufferAt returns the buffer of [Index.At], or nil.
func (x *Index) BufferAt(address uint64) *Buffer {
	if n := x.At(address); n != nil {
		return n.Buffer
	}
	return nil
}

func (n *Piece) search(address uint64, found *Piece) *Piece {
	for ; n != nil && n.highestEnd > address && (found == nil || n.best.beats(found.precedence)); n = n.left {
		if n.Start > address {
			continue
		}
		found = n.right.search(address, found)
		if address < n.End && (found == nil || n.precedence.beats(found.precedence)) {
			found = n
		}
		// Whatever starts further down and reaches the address is wider.
		if found != nil && address-n.Start >= found.precedence.width {
			break
		}
	}
	return found
}

// Within yields, by start, the pieces that share an address with r. The index
// must not change meanwhile.
func (x *Index) Within(r trace.Range) iter.Seq[*Piece] {
	return func(yield func(*Piece) bool) {
		if !r.Empty() {
			x.root.walk(r, yield)
		}
	}
}

// First returns the lowest piece that shares an address with r, or nil.
func (x *Index) First(r trace.Range) *Piece {
	for n := range x.Within(r) {
		return n
	}
	return nil
}

func (n *Piece) walk(r trace.Range, yield func(*Piece) bool) bool {
	for ; n != nil && n.highestEnd > r.Start; n = n.right {
		if !n.left.walk(r, yield) || n.Start >= r.End || n.End > r.Start && !yield(n) {
			return false
		}
	}
	return true
}
