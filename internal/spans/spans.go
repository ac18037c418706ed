// Package spans maps disjoint address ranges to values, as the kernel does
// with the mappings of a process.
package spans

import (
	"iter"

	"github.com/google/btree"

	"qtrace/trace"
)

// Span is a range and its value. Both parts of a split span keep the value.
type Span[V any] struct {
	trace.Range
	Value V
}

// Map is a set of disjoint spans. The zero value is empty and ready for use.
type Map[V any] struct {
	tree *btree.BTreeG[Span[V]] // ordered by End, so that one ascent finds an overlap
}

func endingAt[V any](end uint64) Span[V] { return Span[V]{Range: trace.Range{End: end}} }

// Len returns the number of spans.
func (m *Map[V]) Len() int {
	if m.tree == nil {
		return 0
	}
	return m.tree.Len()
}

// At returns the span that holds address.
func (m *Map[V]) At(address uint64) (Span[V], bool) {
	return m.first(trace.Range{Start: address, End: address + 1})
}

// Overlaps reports whether any span shares an address with r.
func (m *Map[V]) Overlaps(r trace.Range) bool {
	_, ok := m.first(r)
	return ok
}

func (m *Map[V]) first(r trace.Range) (Span[V], bool) {
	for span := range m.Within(r) {
		return span, true
	}
	return Span[V]{}, false
}

// Within yields, in order and uncut, the spans that share an address with r.
// The map must not change meanwhile.
func (m *Map[V]) Within(r trace.Range) iter.Seq[Span[V]] {
	return func(yield func(Span[V]) bool) {
		if m.tree == nil || r.Empty() {
			return
		}
		m.tree.AscendGreaterOrEqual(endingAt[V](r.Start+1), func(span Span[V]) bool {
			return span.Start < r.End && yield(span)
		})
	}
}

// All yields every span in order.
func (m *Map[V]) All() iter.Seq[Span[V]] { return m.Within(trace.Range{End: ^uint64(0)}) }

// Set gives r the value, in place of whatever lay there.
func (m *Map[V]) Set(r trace.Range, value V) {
	if r.Empty() {
		return
	}
	if m.tree == nil {
		m.tree = btree.NewG(16, func(a, b Span[V]) bool { return a.End < b.End })
	}
	m.Delete(r)
	m.tree.ReplaceOrInsert(Span[V]{r, value})
}

// Delete empties r, cutting the spans that reach beyond it.
func (m *Map[V]) Delete(r trace.Range) {
	for span, ok := m.first(r); ok; span, ok = m.first(r) {
		m.tree.Delete(span)
		if span.Start < r.Start {
			m.tree.ReplaceOrInsert(Span[V]{trace.Range{Start: span.Start, End: r.Start}, span.Value})
		}
		if span.End > r.End {
			m.tree.ReplaceOrInsert(Span[V]{trace.Range{Start: r.End, End: span.End}, span.Value})
		}
	}
}

// Clone returns an independent copy in constant time.
func (m *Map[V]) Clone() Map[V] {
	if m.tree == nil {
		return Map[V]{}
	}
	return Map[V]{m.tree.Clone()}
}
