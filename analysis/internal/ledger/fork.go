package ledger

import (
	"cmp"
	"slices"

	"qtrace/internal/spans"
	"qtrace/trace"
)

// maxInheritances is how many generations of forks without an exec are remembered.
const maxInheritances = 8

// A Fork is one fork, and the pinned memory of the parent at that moment.
type Fork struct {
	Parent *Process
	Event  *trace.Process
	// Pinned says that the parent has pinned memory, whether the child inherits it or not.
	Pinned bool
	// Of the private, pinned pages that the child inherits: those that the kernel copies for it, and those that it shares.
	Copied, Shared InheritedPins
}

// InheritedPins is some pinned pages that a child inherits.
type InheritedPins struct {
	Bytes   uint64
	Largest *Buffer // the buffer with most of them
	most    uint64
}

func (pins *InheritedPins) add(b *Buffer, bytes uint64) {
	if pins.Bytes += bytes; bytes > pins.most {
		pins.most, pins.Largest = bytes, b
	}
}

func (l *Ledger) fork(child, parent *Process, e *trace.Process) {
	parent.Forked = true
	f := &Fork{Parent: parent, Event: e}
	l.countPins(f)
	for _, hook := range l.hooks.forked {
		hook(f)
	}
	l.inherit(child, parent)
}

func (l *Ledger) countPins(f *Fork) {
	p, host := f.Parent, &l.Session.Start.Host
	var counted uint64
	for n := range p.Buffers.Within(trace.Range{End: addressLimit}) {
		if !n.Buffer.PinnedNow() {
			continue
		}
		f.Pinned = true
		pages := l.Pages(n.Range)
		pages.Start = max(pages.Start, counted)
		counted = max(counted, pages.End)
		all, shared := p.inheritable(pages), uint64(0)
		switch {
		case host.CopyOnFork != trace.No:
		case !host.CopiesSmallPages:
			shared = all
		default:
			for span := range p.Mappings.Within(pages) {
				if span.Value.HugePage != 0 {
					shared += p.inheritable(span.Intersect(pages))
				}
			}
		}
		f.Copied.add(n.Buffer, all-shared)
		f.Shared.add(n.Buffer, shared)
	}
}

// inheritable returns how much of r is not DONTFORK, WIPEONFORK or in a shared mapping.
func (s *Space) inheritable(r trace.Range) uint64 {
	var left []trace.Range
	for span := range s.DontFork.Within(r) {
		left = append(left, span.Range)
	}
	for span := range s.wiped.Within(r) {
		left = append(left, span.Range)
	}
	for span := range s.Mappings.Within(r) {
		if span.Value.Shared {
			left = append(left, span.Range)
		}
	}
	slices.SortFunc(left, func(x, y trace.Range) int { return cmp.Compare(x.Start, y.Start) })
	var bytes uint64
	for _, out := range left {
		bytes += max(out.Start, r.Start) - r.Start
		r.Start = max(r.Start, out.End)
	}
	return bytes + max(r.Start, r.End) - r.Start
}

// An inheritance is what one fork kept from a process or one of its ancestors.
type inheritance struct {
	kept   spans.Map[*Mark]
	parent *Space
	serial uint64 // of the fork
}

func (l *Ledger) inherit(child, parent *Process) {
	child.Mappings, child.MapCount, child.ForkSafe = parent.Mappings.Clone(), parent.MapCount, parent.ForkSafe
	child.Forked = true
	child.software, child.wiped = parent.software, parent.wiped.Clone()
	for span := range parent.DontFork.All() {
		child.Mappings.Delete(span.Range)
		child.wiped.Delete(span.Range)
	}
	for i := range parent.inherited {
		older := &parent.inherited[i]
		child.inherited = append(child.inherited, inheritance{older.kept.Clone(), older.parent, older.serial})
	}
	if parent.DontFork.Len() > 0 {
		child.inherited = pushRecent(child.inherited, inheritance{parent.DontFork.Clone(), parent.Space, l.Serial}, maxInheritances)
	}
}

// withheld returns the mark that kept address from p, if one did.
func (l *Ledger) withheld(p *Process, address uint64) (*Mark, inheritance) {
	for _, from := range slices.Backward(p.inherited) {
		if span, ok := from.kept.At(address); ok {
			return span.Value, from
		}
	}
	// A fork before the trace shows only as an unmapped range where a parent of the same name has a mark.
	if parent := p.foundIn; parent != nil && parent.Comm == p.Comm && !p.Mappings.Overlaps(byteAt(address)) {
		if span, ok := parent.DontFork.At(address); ok {
			return span.Value, inheritance{parent: parent.Space, serial: l.Serial}
		}
	}
	return nil, inheritance{}
}

// protectedBuffer returns the buffer because of which address was kept from a child.
func (l *Ledger) protectedBuffer(address uint64, m *Mark, from inheritance) *Buffer {
	if b := from.parent.Buffers.BufferAt(address); b != nil && b.Serial < from.serial {
		return b
	}
	var nearest *Buffer
	distance := func(b *Buffer) uint64 { return max(b.Start, address) - min(b.End, address) }
	for n := range from.parent.Buffers.Within(l.Pages(byteAt(address))) {
		if b := n.Buffer; b.Serial < from.serial && (nearest == nil || distance(b) < distance(nearest)) {
			nearest = b
		}
	}
	if nearest == nil && m.Owner != nil && m.Owner.Serial < from.serial {
		return m.Owner
	}
	return nearest
}
