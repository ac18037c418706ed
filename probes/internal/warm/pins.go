package warm

import (
	"cmp"
	"math/bits"

	"github.com/google/btree"

	"qtrace/trace"
)

// pins holds the pinned ranges of a process, which may overlap. They are in order of
// size class first, since only then can those around an address be found by their start.
type pins struct {
	tree    *btree.BTreeG[pin]
	classes uint64 // a bit for each that has been used
}

type pin struct {
	class int // the range is no longer than 1<<class
	trace.Range
	id trace.BufferID
}

func pinOf(b *buffer) pin { return pin{min(63, bits.Len64(b.pages.Bytes())), b.pages, b.ID} }

func (p *pins) add(b *buffer) {
	if p.tree == nil {
		p.tree = btree.NewG(16, func(a, b pin) bool {
			return cmp.Or(a.class-b.class, cmp.Compare(a.Start, b.Start), cmp.Compare(a.id, b.id)) < 0
		})
	}
	p.tree.ReplaceOrInsert(pinOf(b))
	p.classes |= 1 << pinOf(b).class
}

func (p *pins) remove(b *buffer) {
	if p.tree != nil {
		p.tree.Delete(pinOf(b))
	}
}

// first returns a part at the start of r that is all pinned, or not pinned at all.
func (p *pins) first(r trace.Range) (part trace.Range, pinned bool) {
	part = r
	for classes := p.classes; classes != 0 && !pinned; classes &= classes - 1 {
		class := bits.TrailingZeros64(classes)
		from := pin{class: class, Range: trace.Range{Start: r.Start - min(r.Start, 1<<class)}}
		p.tree.AscendRange(from, pin{class: class, Range: trace.Range{Start: r.End}}, func(found pin) bool {
			if pinned = found.Contains(r.Start); pinned {
				part.End = min(r.End, found.End)
			} else if found.Start > r.Start {
				part.End = min(part.End, found.Start)
			}
			return !pinned && found.Start <= r.Start
		})
	}
	return part, pinned
}
