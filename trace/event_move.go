package trace

import "qtrace/internal/fields"

// Move says that mremap moved the pages and advice of From to To. It comes
// after the Unmap of From and the Map of To.
type Move struct {
	Header
	From, To Range
}

func (e *Move) describe(l *fields.List) string {
	e.From.describe(l)
	l.Address("to", e.To.Start)
	l.Count("to_bytes", e.To.Bytes())
	return "move"
}

func (e *Move) code(c *codec) {
	c.span(&e.From)
	c.span(&e.To)
	c.endOfFormat1()
}
