package trace

import (
	"time"

	"qtrace/internal/fields"
)

// Populate counts the faults that the kernel took by itself to fill a range.
// It follows the [Map] or [Advise] of the same call. For mlockall the range is
// empty.
type Populate struct {
	Header
	Range
	Call     Call
	Faults   uint64
	Duration time.Duration
}

func (e *Populate) describe(l *fields.List) string {
	l.Buffer()
	l.Count("faults", e.Faults)
	l.Duration("duration", e.Duration)
	e.Range.describe(l)
	l.Text("call", e.Call.String())
	return "populate"
}

func (e *Populate) code(c *codec) {
	c.span(&e.Range)
	label(c, &e.Call)
	integers(c, &e.Faults)
	integers(c, &e.Duration)
	c.endOfFormat1()
}
