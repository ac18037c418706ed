package trace

import "qtrace/internal/fields"

// Remap says that the program has put new memory in the place of some of an
// announced buffer, which holds that range again. It follows the [Map].
type Remap struct {
	Header
	Range
	ID BufferID
}

func (e *Remap) describe(l *fields.List) string {
	l.Buffer()
	l.Count("id", uint64(e.ID))
	e.Range.describe(l)
	return "remap"
}

func (e *Remap) code(c *codec) {
	c.span(&e.Range)
	integers(c, &e.ID)
}
