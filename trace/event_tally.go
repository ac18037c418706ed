package trace

import "qtrace/internal/fields"

// Tally counts faults that exceeded the rate budget and have no [Fault].
// None of them was in a named buffer or in a provider's code. Tallies add up.
type Tally struct {
	Header
	Faults uint64
}

func (e *Tally) describe(l *fields.List) string {
	l.Count("faults", e.Faults)
	return "tally"
}

func (e *Tally) code(c *codec) {
	integers(c, &e.Faults)
	c.endOfFormat1()
}
