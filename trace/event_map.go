package trace

import "qtrace/internal/fields"

// Map says that a range was mapped, or found mapped. Whatever lay there before
// has had its [Unmap]. A heap that grows gets a Map for the new part.
type Map struct {
	Header
	Range
	Name     string // as in [Fault.Mapping]
	Shared   bool
	PageSize uint64 // of a hugetlb mapping; otherwise 0
	DontFork bool   // already kept from children, by advice that came before the trace or by the driver
	Found    bool   // it was there before the trace; neighbours may have merged into it
	MapCount int    // of the process, afterwards
	Extends  bool   // mremap added it to the mapping that ends at Start, whose advice it has
	// WipeOnFork says that it was found with MADV_WIPEONFORK, so that a child gets zeroes there.
	WipeOnFork bool
}

func (e *Map) describe(l *fields.List) string {
	e.Range.describe(l)
	l.Text("mapping", e.Name)
	l.Count("huge_page_size", e.PageSize)
	l.Flag("shared", e.Shared)
	l.Flag("dontfork", e.DontFork)
	l.Flag("found", e.Found)
	l.Flag("extends", e.Extends)
	l.Flag("wipeonfork", e.WipeOnFork)
	return "map"
}

func (e *Map) code(c *codec) {
	c.span(&e.Range)
	c.texts(&e.Name)
	integers(c, &e.PageSize)
	integers(c, &e.MapCount)
	c.flags(&e.Shared, &e.DontFork, &e.Found)
	c.endOfFormat1()
	c.flags(&e.Extends)
	c.flags(&e.WipeOnFork)
}
