package trace

import "qtrace/internal/fields"

// Move says that mremap moved the pages and advice of From to To. It comes
// after the Unmap of From and the Map of To.
type Move struct {
	Header
	From, To Range
	// Kept says that From stays mapped, empty and with its advice, as MREMAP_DONTUNMAP asks. It has had a Map too.
	Kept bool
}

func (e *Move) describe(l *fields.List) string {
	e.From.describe(l)
	l.Address("to", e.To.Start)
	l.Count("to_bytes", e.To.Bytes())
	l.Flag("kept", e.Kept)
	return "move"
}

func (e *Move) code(c *codec) {
	c.span(&e.From)
	c.span(&e.To)
	c.endOfFormat1()
	c.flags(&e.Kept)
}
