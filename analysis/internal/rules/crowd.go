package rules

import (
	"qtrace/internal/spans"
	"qtrace/trace"
)

// What keeps a fault from visiting each of many registrations that overlap.

// maxOverlapping is how many pinned buffers one page may be in before it counts as crowded.
const maxOverlapping = 64

// lostPages holds each page that a pinned buffer has lost, and may hold others.
type lostPages struct{ spans.Map[struct{}] }

func (l *lostPages) add(pages trace.Range) {
	const maxRanges = 1 << 10
	if l.Len() >= maxRanges {
		for span := range l.All() {
			pages = trace.Range{Start: min(pages.Start, span.Start), End: max(pages.End, span.End)}
		}
	}
	addPages(&l.Map, pages)
}

// addPages joins pages to those of a set that they touch.
func addPages(set *spans.Map[struct{}], pages trace.Range) {
	if below, ok := set.At(pages.Start - 1); ok {
		pages.Start = below.Start
	}
	if above, ok := set.At(pages.End); ok {
		pages.End = above.End
	}
	set.Set(pages, struct{}{})
}
