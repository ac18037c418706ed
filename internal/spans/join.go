package spans

import "qtrace/trace"

// Join makes one span of each two that touch, if join gives a value for it. It goes upwards, so low may be a result.
func (m *Map[V]) Join(join func(low, high Span[V]) (V, bool)) {
	var joined Map[V]
	var last Span[V]
	for span := range m.All() {
		if !last.Empty() && last.End == span.Start {
			if value, ok := join(last, span); ok {
				last = Span[V]{trace.Range{Start: last.Start, End: span.End}, value}
				continue
			}
		}
		joined.Set(last.Range, last.Value)
		last = span
	}
	joined.Set(last.Range, last.Value)
	*m = joined
}
