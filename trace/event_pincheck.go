package trace

import "qtrace/internal/fields"

// PinCheck says whether the process still has, in a range, the pages that were
// pinned there. One that a fault gave rise to comes before that [Fault].
type PinCheck struct {
	Header
	Range
	// ID is the buffer whose pin was compared, or 0 for every buffer that is pinned in the range.
	// Checks that are made together come newest buffer first.
	ID       BufferID
	Replaced bool   // other pages are there; if false, the pinned ones are back
	Stack    *Stack // of the fault, if it was one
}

func (e *PinCheck) describe(l *fields.List) string {
	if e.ID != 0 {
		l.Buffer()
	}
	e.Range.describe(l)
	l.Count("id", uint64(e.ID))
	l.Flag("replaced", e.Replaced)
	e.Stack.describe(l)
	return "pin-check"
}

func (e *PinCheck) code(c *codec) {
	c.span(&e.Range)
	integers(c, &e.ID)
	c.flags(&e.Replaced)
	c.stack(&e.Stack)
}
