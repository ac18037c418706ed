// Package spans maps disjoint address ranges to values, as the kernel does
// with the mappings of a process.
package spans

import (
	"iter"

	"qtrace/trace"
)

// Span is a range and its value. Both parts of a split span keep the value.
type Span[V any] struct {
	trace.Range
	Value V
}

// Map is a set of disjoint spans. The zero value is empty and ready for use.
type Map[V any] struct{ tree *tree[V] }

// Len returns the number of spans.
func (m *Map[V]) Len() int {
	if m.tree == nil {
		return 0
	}
	return m.tree.count
}

// At returns the span that holds address.
func (m *Map[V]) At(address uint64) (Span[V], bool) {
	if _, span := m.tree.seek(address); span != nil && span.Start <= address {
		return *span, true
	}
	return Span[V]{}, false
}

// Overlaps reports whether any span shares an address with r.
func (m *Map[V]) Overlaps(r trace.Range) bool {
	_, span := m.tree.seek(r.Start)
	return span != nil && span.Start < r.End && !r.Empty()
}

// Within yields, in order and uncut, the spans that share an address with r.
// The map must not change meanwhile.
func (m *Map[V]) Within(r trace.Range) iter.Seq[Span[V]] {
	return func(yield func(Span[V]) bool) {
		for at, span := m.tree.seek(r.Start); span != nil && span.Start < r.End && !r.Empty() && yield(*span); {
			at, span = m.tree.next(at)
		}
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
		m.tree = &tree[V]{}
	}
	m.Delete(r)
	m.tree.insert(Span[V]{r, value})
}

// Delete empties r, cutting the spans that reach beyond it.
func (m *Map[V]) Delete(r trace.Range) {
	for !r.Empty() {
		at, found := m.tree.seek(r.Start)
		if found == nil || found.Start >= r.End {
			return
		}
		span := *found
		m.tree.remove(at)
		if span.Start < r.Start {
			m.tree.insert(Span[V]{trace.Range{Start: span.Start, End: r.Start}, span.Value})
		}
		if span.End > r.End {
			m.tree.insert(Span[V]{trace.Range{Start: r.End, End: span.End}, span.Value})
		}
		r.Start = span.End
	}
}

// Clone returns an independent copy in constant time.
func (m *Map[V]) Clone() Map[V] {
	if m.tree == nil {
		return Map[V]{}
	}
	return Map[V]{m.tree.clone()}
}
