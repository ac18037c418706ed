package trace

import (
	"time"

	"qtrace/internal/fields"
)

// Flood gives the time of some faults of one thread that a [Tally] counts. Its Time is
// when the first began. It adds no fault to any count.
type Flood struct {
	Header
	Length   time.Duration // until the last had ended
	Faults   uint64
	Duration time.Duration // in the faults
	Stack    *Stack        // of the last; nil if the thread had gone on to something else
}

func (e *Flood) describe(l *fields.List) string {
	l.Count("faults", e.Faults)
	l.Duration("duration", e.Duration)
	l.Duration("length", e.Length)
	e.Stack.describe(l)
	return "flood"
}

func (e *Flood) code(c *codec) {
	integers(c, &e.Faults)
	integers(c, &e.Length, &e.Duration)
	c.stack(&e.Stack)
}
