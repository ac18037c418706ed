package trace

import "qtrace/internal/fields"

// Unmap says that a range lost its pages and its advice. A [Move] follows if
// mremap took them elsewhere.
type Unmap struct {
	Header
	Range
	Call  Call
	Stack *Stack // only in a process that has buffers
}

func (e *Unmap) describe(l *fields.List) string {
	e.Range.describe(l)
	l.Text("call", e.Call.String())
	e.Stack.describe(l)
	return "unmap"
}

func (e *Unmap) code(c *codec) {
	c.span(&e.Range)
	label(c, &e.Call)
	c.stack(&e.Stack)
	c.endOfFormat1()
}
