package trace

import (
	"time"

	"qtrace/internal/fields"
)

// LongWait is how long a fault must have lasted to get a [Wait].
const LongWait = time.Second

// Wait says that a thread has been in one fault for [LongWait] or more. It is
// repeated while that lasts. It is not counted: the fault's one [Fault] comes
// when the fault, the thread or the trace ends.
type Wait struct {
	Header
	Address  uint64        // or the start of its page, if the fault was not seen to begin
	Duration time.Duration // at least, so far
	Verb     Verb
	Mapping  string
	Stack    *Stack
	// The last Wait of a fault has one of these.
	Over  bool  // the thread went on
	Final bool  // the thread or the trace ended first
	Delay Delay // so far
}

func (e *Wait) describe(l *fields.List) string {
	l.Buffer()
	l.Text("verb", e.Verb.String())
	l.Duration("duration", e.Duration)
	l.Address("address", e.Address)
	l.Text("mapping", e.Mapping)
	l.Flag("over", e.Over)
	l.Flag("final", e.Final)
	e.Stack.describe(l)
	e.Delay.describe(l)
	return "wait"
}

func (e *Wait) code(c *codec) {
	integers(c, &e.Address)
	integers(c, &e.Duration)
	label(c, &e.Verb)
	c.texts(&e.Mapping)
	c.flags(&e.Over, &e.Final)
	c.stack(&e.Stack)
	e.Delay.code(c)
}
