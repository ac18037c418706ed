package trace

import "qtrace/internal/fields"

// Unpin ends a [Pin], or a pin from before the trace. Those that end with their process have none.
type Unpin struct {
	Header
	Range
	PinnedBytes uint64 // by the process, afterwards
}

func (e *Unpin) describe(l *fields.List) string {
	e.Range.describe(l)
	l.Count("pinned_bytes", e.PinnedBytes)
	return "unpin"
}

func (e *Unpin) code(c *codec) {
	c.span(&e.Range)
	integers(c, &e.PinnedBytes)
}
