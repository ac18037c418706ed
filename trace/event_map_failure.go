package trace

import "qtrace/internal/fields"

// MapFailure is an mmap, mremap or brk call that failed with ENOMEM.
type MapFailure struct {
	Header
	Call     Call
	Bytes    uint64
	MapCount int
	Stack    *Stack
}

func (e *MapFailure) describe(l *fields.List) string {
	l.Text("call", e.Call.String())
	l.Count("bytes", e.Bytes)
	l.Number("map_count", e.MapCount)
	e.Stack.describe(l)
	return "map-failure"
}

func (e *MapFailure) code(c *codec) {
	label(c, &e.Call)
	integers(c, &e.Bytes)
	integers(c, &e.MapCount)
	c.stack(&e.Stack)
	c.endOfFormat1()
}
