package alloc

import "github.com/google/btree"

const treeDegree = 16

// A span is the addresses from start up to, but not including, end.
type span struct{ start, end uintptr }

func spanOf(mem []byte) span { return span{address(mem), address(mem) + uintptr(len(mem))} }

func (s span) empty() bool { return s.start >= s.end }

// round widens s to whole pages.
func (s span) round(page int) span {
	return span{s.start &^ uintptr(page-1), roundUp(s.end, uintptr(page))}
}

// A run is a span whose addresses all have the same count.
type run struct {
	span
	count int
}

// counts gives every address a reference count. It stores the longest possible
// runs, none of count zero, ordered by their ends. An operation costs a
// logarithmic step for each run that it meets.
type counts struct {
	runs     *btree.BTreeG[run]
	old, new []run // reused by add
}

func newCounts() counts {
	return counts{runs: btree.NewG(treeDegree, func(a, b run) bool { return a.end < b.end })}
}

// each visits s from start to end in runs, those of count zero included.
func (c *counts) each(s span, visit func(run)) {
	at := s.start
	if c.runs.Len() > 0 {
		c.runs.AscendGreaterOrEqual(run{span: span{end: s.start + 1}}, func(r run) bool {
			if r.start >= s.end {
				return false
			}
			if at < r.start {
				visit(run{span: span{at, r.start}})
			}
			r.start, r.end = max(r.start, s.start), min(r.end, s.end)
			visit(r)
			at = r.end
			return at < s.end
		})
	}
	if at < s.end {
		visit(run{span: span{at, s.end}})
	}
}

// highest returns the highest count within s.
func (c *counts) highest(s span) (n int) {
	c.each(s, func(r run) { n = max(n, r.count) })
	return n
}

// add changes the count of every address in s by delta.
func (c *counts) add(s span, delta int) {
	if s.empty() {
		return
	}
	// Runs that only touch s are rewritten too, since they may now merge.
	c.old, c.new = c.old[:0], c.new[:0]
	c.runs.AscendGreaterOrEqual(run{span: span{end: s.start}}, func(r run) bool {
		if r.start <= s.end {
			c.old = append(c.old, r)
		}
		return r.end <= s.end
	})
	at := s.start
	for _, r := range c.old {
		inside := span{max(r.start, s.start), min(r.end, s.end)}
		c.emit(span{r.start, inside.start}, r.count)
		c.emit(span{at, inside.start}, delta)
		c.emit(inside, r.count+delta)
		c.emit(span{inside.end, r.end}, r.count)
		at = inside.end
		c.runs.Delete(r)
	}
	c.emit(span{at, s.end}, delta)
	for _, r := range c.new {
		c.runs.ReplaceOrInsert(r)
	}
}

func (c *counts) emit(s span, count int) {
	switch last := len(c.new) - 1; {
	case s.empty() || count == 0:
	case last >= 0 && c.new[last].end == s.start && c.new[last].count == count:
		c.new[last].end = s.end
	default:
		c.new = append(c.new, run{s, count})
	}
}
