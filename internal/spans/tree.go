package spans

import "slices"

// leafSpans is the most that a leaf holds. Two neighbours hold more than half of that.
var leafSpans = 32

// A tree has two levels, and is searched by plain comparisons of addresses. Every fault, mmap and munmap
// searches several, and a general B-tree, with a call for each comparison, took half of the reader's time.
type tree[V any] struct {
	leaves []leaf[V] // none is empty
	count  int
	shared bool // a clone has the same leaves
}

type leaf[V any] struct {
	end    uint64 // of its last span
	spans  []Span[V]
	shared bool // a clone has the same spans
}

type place struct{ leaf, span int }

// seek finds the first span that ends after address, which is nil if there is none. t may be nil.
func (t *tree[V]) seek(address uint64) (at place, _ *Span[V]) {
	if t == nil {
		return at, nil
	}
	for past := len(t.leaves); at.leaf < past; {
		if middle := (at.leaf + past) >> 1; t.leaves[middle].end > address {
			past = middle
		} else {
			at.leaf = middle + 1
		}
	}
	if at.leaf == len(t.leaves) {
		return at, nil
	}
	spans := t.leaves[at.leaf].spans
	for past := len(spans) - 1; at.span < past; {
		if middle := (at.span + past) >> 1; spans[middle].End > address {
			past = middle
		} else {
			at.span = middle + 1
		}
	}
	return at, &spans[at.span]
}

func (t *tree[V]) next(at place) (place, *Span[V]) {
	if at.span++; at.span == len(t.leaves[at.leaf].spans) {
		if at = (place{leaf: at.leaf + 1}); at.leaf == len(t.leaves) {
			return at, nil
		}
	}
	return at, &t.leaves[at.leaf].spans[at.span]
}

func (t *tree[V]) clone() *tree[V] {
	t.shared = true
	return new(*t)
}

// own returns a leaf that may be changed.
func (t *tree[V]) own(index int) *leaf[V] {
	if t.shared {
		t.leaves, t.shared = slices.Clone(t.leaves), false
		for i := range t.leaves {
			t.leaves[i].shared = true
		}
	}
	l := &t.leaves[index]
	if l.shared {
		l.spans, l.shared = slices.Clone(l.spans), false
	}
	return l
}

func leafOf[V any](spans []Span[V]) leaf[V] {
	return leaf[V]{end: spans[len(spans)-1].End, spans: spans}
}

// insert adds a span that overlaps no other.
func (t *tree[V]) insert(span Span[V]) {
	if t.count++; t.count == 1 {
		t.leaves, t.shared = []leaf[V]{leafOf([]Span[V]{span})}, false
		return
	}
	at, after := t.seek(span.Start)
	if after == nil {
		at = place{at.leaf - 1, len(t.leaves[at.leaf-1].spans)}
	}
	l := t.own(at.leaf)
	if len(l.spans) < leafSpans {
		*l = leafOf(slices.Insert(l.spans, at.span, span))
		return
	}
	all, half := slices.Concat(l.spans[:at.span], []Span[V]{span}, l.spans[at.span:]), leafSpans/2
	clear(l.spans)
	*l = leafOf(append(l.spans[:0], all[:half]...))
	t.leaves = slices.Insert(t.leaves, at.leaf+1, leafOf(slices.Clone(all[half:])))
}

func (t *tree[V]) remove(at place) {
	t.count--
	l := t.own(at.leaf)
	if len(l.spans) == 1 {
		t.leaves = slices.Delete(t.leaves, at.leaf, at.leaf+1)
	} else {
		*l = leafOf(slices.Delete(l.spans, at.span, at.span+1))
		t.joinIfSmall(at.leaf)
	}
	t.joinIfSmall(at.leaf - 1)
}

// joinIfSmall makes one leaf of this one and the next.
func (t *tree[V]) joinIfSmall(index int) {
	if index < 0 || index+1 >= len(t.leaves) || len(t.leaves[index].spans)+len(t.leaves[index+1].spans) > leafSpans/2 {
		return
	}
	l := t.own(index)
	*l = leafOf(append(l.spans, t.leaves[index+1].spans...))
	t.leaves = slices.Delete(t.leaves, index+1, index+2)
}
