package ledger

import "qtrace/trace"

const (
	defaultPageSize = 4096
	// addressLimit is above every user address. An implicit on-demand
	// registration reaches to the last byte, where rounding up would overflow.
	addressLimit = 1 << 62
)

// PagesOf widens r to whole pages of that size. An empty range stays empty.
func PagesOf(r trace.Range, pageSize uint64) trace.Range {
	r.End = min(r.End, addressLimit)
	if r.Empty() {
		return trace.Range{}
	}
	return r.Pages(pageSize)
}

// Pages widens r to whole pages of the traced machine.
func (l *Ledger) Pages(r trace.Range) trace.Range { return PagesOf(r, l.PageSize) }

func byteAt(address uint64) trace.Range { return trace.Range{Start: address, End: address + 1} }

// Covers reports whether all of inner lies in outer.
func Covers(outer, inner trace.Range) bool {
	return outer.Start <= inner.Start && inner.End <= outer.End
}

func overlap(a, b trace.Range) bool { return !a.Intersect(b).Empty() }

func isPageSize(size uint64) bool {
	return size >= defaultPageSize && size < addressLimit && size&(size-1) == 0
}
