package trace

import "qtrace/internal/fields"

// Release ends a buffer. The DOFORK advice and the unmapping that go with it
// come afterwards.
type Release struct {
	Header
	ID    BufferID
	Stack *Stack
}

func (e *Release) describe(l *fields.List) string {
	l.Buffer()
	l.Count("id", uint64(e.ID))
	e.Stack.describe(l)
	return "release"
}

func (e *Release) code(c *codec) {
	integers(c, &e.ID)
	c.stack(&e.Stack)
	c.endOfFormat1()
}
